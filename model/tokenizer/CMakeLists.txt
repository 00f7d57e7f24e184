troupe_library(tokenizer
  added_tokens.cpp bert_text.cpp bpe.cpp pattern.cpp setting.cpp stages.cpp tokenizer.cpp
  unicode.cpp vocabulary.cpp wordpiece.cpp
  LINK troupe_base PkgConfig::pcre2 PkgConfig::utf8proc)
