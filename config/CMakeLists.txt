troupe_library(config options.cpp read_configuration.cpp LINK troupe_base)
