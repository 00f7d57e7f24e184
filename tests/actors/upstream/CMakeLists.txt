troupe_test(upstream upstream_test.cpp LINK troupe_relay)
