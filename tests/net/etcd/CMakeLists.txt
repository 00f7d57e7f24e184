troupe_test(etcd etcd_test.cpp LINK troupe_etcd troupe_mock_server)
