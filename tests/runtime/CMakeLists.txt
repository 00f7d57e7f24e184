troupe_test(etcd etcd/etcd_test.cpp LINK troupe_runtime troupe_mock_server)
add_subdirectory(library)
