troupe_test(simulated simulated_test.cpp LINK troupe_simulated)
