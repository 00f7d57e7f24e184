troupe_test(library library_test.cpp LINK troupe::troupe spdlog::spdlog)

add_executable(function_node function_node.cpp)
target_link_libraries(function_node PRIVATE troupe_options troupe::troupe)
target_compile_options(function_node PRIVATE -O0)
