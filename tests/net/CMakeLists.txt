troupe_library(mock_server mock_server.cpp LINK Threads::Threads)
target_compile_options(troupe_mock_server PRIVATE -O0)
troupe_test(net
  cluster/cluster_address_test.cpp event_stream_test.cpp http_client_test.cpp server/http_server_test.cpp
  LINK troupe_net troupe_mock_server)
