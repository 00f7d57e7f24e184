troupe_library(etcd_record etcd_record.cpp LINK troupe_base)
troupe_library(etcd etcd_client.cpp etcd_directory.cpp
  LINK troupe_base64 troupe_etcd_record troupe_net OpenSSL::SSL spdlog::spdlog)
