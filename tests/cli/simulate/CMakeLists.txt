troupe_test(simulate read_scenario_test.cpp LINK troupe_simulate)
