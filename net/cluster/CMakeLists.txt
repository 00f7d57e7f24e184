troupe_library(cluster_net cluster_address.cpp cluster_key.cpp cluster_network.cpp
  LINK troupe_tls Boost::headers spdlog::spdlog Threads::Threads)
