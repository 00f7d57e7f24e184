troupe_library(grammar
  automaton.cpp character_classes.cpp characters.cpp formats.cpp grammar.cpp grammar_builder.cpp
  grammar_masks.cpp json_numbers.cpp json_strings.cpp pattern_syntax.cpp schema_choices.cpp
  schema_document.cpp schema_rules.cpp shape.cpp string_automaton.cpp token_index.cpp
  LINK troupe_base troupe_tokenizer)
