troupe_folder(USES actors model CAF simulated_cluster.cpp virtual_network.cpp)
