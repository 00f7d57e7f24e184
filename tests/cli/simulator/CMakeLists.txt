# A library, so that it is optimised.
troupe_library(fault_run fault_run.cpp random_scenario.cpp LINK troupe_simulator)
troupe_test(simulator simulator_test.cpp LINK troupe_fault_run)
