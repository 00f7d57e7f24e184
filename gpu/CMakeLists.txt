troupe_library(gpu_reference reference/reference_backend.cpp self_test.cpp LINK troupe_base)
add_subdirectory(cpu)
add_subdirectory(cuda)
