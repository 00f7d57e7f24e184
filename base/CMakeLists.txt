troupe_library(base ensure.cpp files.cpp units.cpp LINK Boost::json spdlog::spdlog)
