troupe_library(plan plan_command.cpp search.cpp LINK troupe_simulate)
