troupe_test(bench bench_test.cpp LINK troupe_bench troupe_mock_server)
