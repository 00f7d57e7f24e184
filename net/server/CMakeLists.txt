troupe_library(http_server http_server.cpp LINK Boost::headers spdlog::spdlog Threads::Threads)
