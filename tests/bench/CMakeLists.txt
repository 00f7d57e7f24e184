add_executable(ceilings ceilings.cpp)
target_link_libraries(ceilings PRIVATE troupe_gpu_cpu)
