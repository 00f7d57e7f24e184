troupe_folder(USES messages LINK PkgConfig::pcre2 PkgConfig::utf8proc)
