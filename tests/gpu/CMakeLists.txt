troupe_test(cpu cpu_test.cpp LINK troupe_gpu_cpu troupe_gpu_reference)
add_subdirectory(cuda)
