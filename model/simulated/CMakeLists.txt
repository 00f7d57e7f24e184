troupe_library(simulated read_simulated_pool.cpp simulated_engine.cpp
  LINK troupe_config troupe_model)
