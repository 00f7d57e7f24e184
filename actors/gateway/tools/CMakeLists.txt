troupe_library(reply_parser reply_parser.cpp LINK Boost::json)
