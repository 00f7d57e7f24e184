troupe_library(mock_server mock_server.cpp LINK Threads::Threads)
target_compile_options(troupe_mock_server PRIVATE -O0)
troupe_test(net http_client_test.cpp LINK troupe_net troupe_mock_server)

add_subdirectory(cluster)
add_subdirectory(etcd)
add_subdirectory(server)
