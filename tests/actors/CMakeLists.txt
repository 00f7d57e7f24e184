troupe_test(policies dispatch_test.cpp scheduler_test.cpp LINK troupe_policies)
troupe_test(actors node_test.cpp LINK troupe_actors)

add_subdirectory(upstream)
add_subdirectory(wire)
