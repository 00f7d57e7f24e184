troupe_library(wire wire.cpp LINK troupe_cluster_net CAF::io)
