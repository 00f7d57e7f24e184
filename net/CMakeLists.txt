troupe_library(net http_client.cpp http_pump.cpp LINK troupe_base CURL::libcurl Threads::Threads)
target_compile_definitions(troupe_net PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
troupe_library(tls tls.cpp LINK troupe_base OpenSSL::SSL)

add_subdirectory(cluster)
add_subdirectory(etcd)
