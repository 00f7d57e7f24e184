troupe_library(etcd etcd_client.cpp etcd_directory.cpp
  LINK troupe_base64 troupe_net OpenSSL::SSL spdlog::spdlog)
