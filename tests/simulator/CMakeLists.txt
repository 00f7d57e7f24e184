# A library, so that it is optimised.
troupe_library(fault_run fault_run.cpp random_scenario.cpp LINK troupe_simulator troupe_paged_engine)
target_precompile_headers(troupe_fault_run REUSE_FROM troupe_common_headers)
troupe_test(simulator overhead_test.cpp simulated_test.cpp simulator_test.cpp
  LINK troupe_fault_run)
