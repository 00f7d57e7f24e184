troupe_library(simulator
  fault_schedule.cpp simulated_cluster.cpp simulation.cpp virtual_network.cpp
  LINK troupe_actors troupe_trace)
