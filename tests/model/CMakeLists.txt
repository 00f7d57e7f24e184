add_subdirectory(chat_template)
add_subdirectory(hub)
add_subdirectory(tokenizer)
