troupe_library(net http_client.cpp LINK troupe_base CURL::libcurl)
target_compile_definitions(troupe_net PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

add_subdirectory(cluster)
add_subdirectory(etcd)
