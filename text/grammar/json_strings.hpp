#pragma once

#include "text/grammar/string_automaton.hpp"

#include <map>

namespace troupe::shaping {

/// Makes the rules for JSON strings, with their quotes and escapes. Equal demands share one.
class json_strings {
public:
  explicit json_strings(grammar_builder& out) : out_(out), patterns_(out.work) {}

  /// Throws `refusal` unless the pattern can be read.
  void check_pattern(std::string_view pattern) { patterns_.read(pattern); }

  rule rule_for(const string_demands& demands, std::uint32_t max_length);
  bool admits(const string_demands& demands, std::uint32_t max_length, std::string_view text);

private:
  struct compiled {
    string_automaton automaton;
    std::optional<node_id> entry;
  };

  compiled& compile(const string_demands& demands);
  rule one_character(const char_set& characters);
  void add_escapes(node_id entry, const char_set& characters);
  void add_any_unicode_escape(node_id after_u);
  /// Reads one of `choices`, and then so many hexadecimal digits.
  void add_hex(node_id from, std::string_view choices, unsigned digits, node_id to);

  grammar_builder& out_;
  pattern_reader patterns_;
  std::map<string_demands, compiled> strings_;
  std::map<char_set, rule> characters_;
};

} // namespace troupe::shaping
