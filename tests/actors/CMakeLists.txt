troupe_test(policies balancer_test.cpp dispatch_test.cpp scheduler_test.cpp LINK troupe_policies)
troupe_test(batching batching_test.cpp LINK troupe_policies)
troupe_test(routes route_test.cpp LINK troupe_policies)
troupe_test(teamwork teamwork_test.cpp LINK troupe_policies)
troupe_test(actors cluster_test.cpp node_test.cpp LINK troupe_simulator)

add_subdirectory(upstream)
add_subdirectory(wire)
