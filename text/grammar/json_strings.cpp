#include "text/grammar/json_strings.hpp"

#include <fmt/core.h>

namespace troupe::shaping {

json_strings::compiled& json_strings::compile(const string_demands& demands) {
  for (const std::string& pattern : demands.patterns)
    out_.work.charge(pattern.size() / 16);
  const auto found = strings_.find(demands);
  return found != strings_.end()
             ? found->second
             : strings_.emplace(demands, compiled{{demands, patterns_}}).first->second;
}

bool json_strings::admits(const string_demands& demands, std::uint32_t max_length,
                          std::string_view text) {
  out_.work.charge(text.size());
  const std::u32string characters = decode_utf8(text);
  return characters.size() <= max_length && compile(demands).automaton.accepts(characters);
}

rule json_strings::rule_for(const string_demands& demands, std::uint32_t max_length) {
  auto& [automaton, entry] = compile(demands);
  if (const std::uint32_t shortest = automaton.states[0].shortest;
      shortest == unlimited || shortest > max_length)
    return out_.one_of({});
  if (!entry) {
    entry = out_.add_node();
    std::vector<node_id> nodes(automaton.states.size());
    for (node_id& node : nodes)
      node = out_.add_node();
    out_.text(*entry, "\"", nodes[0]);
    std::vector<std::optional<rule>> readers(automaton.sets.size());
    for (std::size_t id = 0; id < nodes.size(); ++id) {
      if (automaton.states[id].shortest == 0)
        out_.text(nodes[id], "\"", exit_node);
      for (const auto& [characters, to] : automaton.states[id].moves) {
        if (!readers[characters])
          readers[characters] = one_character(automaton.sets[characters]);
        out_.call(nodes[id], *readers[characters], nodes[to], automaton.states[to].shortest + 1);
      }
    }
  }
  return {*entry, max_length};
}

rule json_strings::one_character(const char_set& characters) {
  const auto [slot, added] = characters_.try_emplace(characters);
  if (!added)
    return slot->second;
  const node_id entry = out_.add_node();
  // Characters that end alike share their last nodes.
  std::map<std::tuple<unsigned char, unsigned char, node_id>, node_id> endings;
  for (const auto& [low, high] : to_utf8(characters & char_set::plain())) {
    node_id next = exit_node;
    for (std::size_t i = low.size() - 1; i > 0; --i) {
      const auto [ending, is_new] = endings.try_emplace({low[i], high[i], next});
      if (is_new) {
        ending->second = out_.add_node();
        out_.bytes(ending->second, std::get<0>(ending->first), std::get<1>(ending->first), next);
      }
      next = ending->second;
    }
    out_.bytes(entry, static_cast<unsigned char>(low[0]), static_cast<unsigned char>(high[0]),
               next);
  }
  add_escapes(entry, characters);
  slot->second = {entry};
  return slot->second;
}

/// A free string may use every escape. Within a pattern, a character has only its usual spelling.
void json_strings::add_escapes(node_id entry, const char_set& characters) {
  const char_set escaped = characters & ~char_set::plain();
  if (escaped.ranges().empty())
    return;
  const bool free = characters == char_set::all();
  const node_id after = out_.text(entry, "\\");
  constexpr std::u32string_view lettered = U"\"\\\b\f\n\r\t";
  std::vector<std::string> numbered;
  for (const auto& [low, high] : escaped.ranges())
    for (char32_t each = low; each <= high; ++each)
      if (const std::size_t index = lettered.find(each); index != std::u32string_view::npos)
        out_.text(after, std::string_view("\"\\bfnrt").substr(index, 1), exit_node);
      else
        numbered.push_back(fmt::format("u{:04x}", static_cast<unsigned>(each)));
  if (free) {
    out_.text(after, "/", exit_node);
    add_any_unicode_escape(out_.text(after, "u"));
  } else if (!numbered.empty()) {
    out_.skip(after, out_.one_of(std::move(numbered)).entry);
  }
}

/// Surrogates come only in pairs, since a parser could make no text of half of one.
void json_strings::add_any_unicode_escape(node_id after_u) {
  const auto after_d = [this](node_id from) {
    const node_id to = out_.add_node();
    add_hex(from, "dD", 0, to);
    return to;
  };
  add_hex(after_u, "0123456789abcefABCEF", 3, exit_node);
  const node_id first = after_d(after_u);
  add_hex(first, "01234567", 2, exit_node);
  const node_id between = out_.add_node();
  add_hex(first, "89abAB", 2, between);
  add_hex(after_d(out_.text(between, "\\u")), "cdefCDEF", 2, exit_node);
}

void json_strings::add_hex(node_id from, std::string_view choices, unsigned digits, node_id to) {
  for (; digits > 0; --digits) {
    const node_id before = out_.add_node();
    for (const auto& [low, high] : {char_range{'0', '9'}, {'a', 'f'}, {'A', 'F'}})
      out_.bytes(before, low, high, to);
    to = before;
  }
  for (const char choice : choices)
    out_.text(from, {&choice, 1}, to);
}

} // namespace troupe::shaping
