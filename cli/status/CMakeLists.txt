troupe_library(status cluster_status.cpp status_command.cpp status_text.cpp terminal_text.cpp
  LINK troupe_net PkgConfig::utf8proc)
