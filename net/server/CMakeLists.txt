troupe_library(http_server bearer_key.cpp http_server.cpp
  LINK troupe_base troupe_tls Boost::headers spdlog::spdlog Threads::Threads)
