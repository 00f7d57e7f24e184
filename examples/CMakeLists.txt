add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE troupe_options Boost::json CURL::libcurl)
