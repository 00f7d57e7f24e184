# A library, so that it is optimised.
troupe_library(fault_run fault_history.cpp fault_plan.cpp fault_run.cpp plan_pace.cpp progress_audit.cpp
  queue_audit.cpp random_scenario.cpp LINK troupe_simulator troupe_paged_engine)
target_precompile_headers(troupe_fault_run REUSE_FROM troupe_common_headers)
troupe_test(simulator fault_test.cpp overhead_test.cpp simulated_test.cpp simulator_test.cpp
  LINK troupe_fault_run)

add_executable(fault_runs fault_runs.cpp)
target_link_libraries(fault_runs PRIVATE troupe_fault_run)
add_test(NAME "simulator: seeded fault runs" COMMAND fault_runs 200)
