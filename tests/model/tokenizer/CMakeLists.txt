troupe_test(tokenizer tokenizer_test.cpp LINK troupe_tokenizer)

add_executable(tokenize_lines tokenize_lines.cpp)
target_link_libraries(tokenize_lines PRIVATE troupe_tokenizer)
