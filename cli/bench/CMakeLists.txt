troupe_library(trace trace.cpp LINK troupe_base)
troupe_library(bench bench_command.cpp latencies.cpp load.cpp report.cpp
  LINK troupe_net troupe_trace)
