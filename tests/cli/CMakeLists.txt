troupe_test(cli
  bench/bench_test.cpp plan/search_test.cpp profile/profile_test.cpp simulate/read_scenario_test.cpp
  LINK troupe_cli troupe_mock_server)
