add_executable(walk_grammars walk_grammars.cpp)
target_link_libraries(walk_grammars PRIVATE troupe_grammar)

troupe_test(grammar grammar_test.cpp LINK troupe_model troupe_gpu_cpu)
