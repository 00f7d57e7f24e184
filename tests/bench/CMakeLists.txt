add_executable(ceilings ceilings.cpp)
target_link_libraries(ceilings PRIVATE troupe_gpu)

add_executable(batch_load batch_load.cpp)
target_link_libraries(batch_load PRIVATE troupe_options troupe::troupe)

add_executable(placement placement.cpp)
target_link_libraries(placement PRIVATE troupe_actors)
