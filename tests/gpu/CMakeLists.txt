troupe_test(gpu cpu_test.cpp host_test.cpp weight_blocks_test.cpp LINK troupe_gpu)
add_subdirectory(cuda)
