troupe_library(simulate
  experiment.cpp html_report.cpp plot.cpp read_scenario.cpp simulate_command.cpp summary.cpp
  LINK troupe_bench troupe_simulated troupe_simulator spdlog::spdlog)
