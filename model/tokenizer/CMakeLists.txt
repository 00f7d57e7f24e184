troupe_library(tokenizer
  added_tokens.cpp bpe.cpp pattern.cpp setting.cpp stages.cpp tokenizer.cpp unicode.cpp
  LINK troupe_base PkgConfig::pcre2 PkgConfig::utf8proc)
