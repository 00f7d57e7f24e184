troupe_test(hub hub_test.cpp LINK troupe_hub troupe_mock_server)
