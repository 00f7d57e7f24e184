troupe_folder(USES config LINK CURL::libcurl OpenSSL::SSL Threads::Threads)
set_source_files_properties(http_client.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
