troupe_folder(LINK Boost::json OpenSSL::Crypto spdlog::spdlog)
