troupe_library(hub hub.cpp hub_cache.cpp hub_client.cpp storage.cpp LINK troupe_net OpenSSL::Crypto)
