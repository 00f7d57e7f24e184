troupe_library(base ensure.cpp files.cpp units.cpp utf8.cpp LINK Boost::json spdlog::spdlog)
