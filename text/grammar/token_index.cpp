#include "text/grammar/token_index.hpp"

#include <algorithm>
#include <utility>

namespace troupe::shaping {
namespace {

/// The most characters of a token that counts as plain.
constexpr std::size_t longest_plain_token = 16;

void allow(token_mask& mask, token_id token) {
  mask[token / 32] |= 1U << (token % 32);
}

} // namespace

token_index::token_index(tokenizer tokens, std::uint32_t vocabulary,
                         std::vector<token_id> stop_tokens)
    : tokens_(std::move(tokens)), vocabulary_(vocabulary), stop_tokens_(std::move(stop_tokens)),
      plain_mask_((vocabulary + 31) / 32) {
  // U+FFFD stands for the part of a character.
  const char_set plain_set = char_set::plain() & ~char_set({{0xFFFD, 0xFFFD}});
  std::vector<token_id> plain;
  std::vector<token_id> others;
  for (token_id token = 0; std::cmp_less(token, vocabulary); ++token) {
    const std::u32string characters = decode_utf8(text_of(token));
    if (characters.empty())
      continue;
    if (characters.size() <= longest_plain_token &&
        std::ranges::all_of(characters, [&](char32_t each) { return plain_set.contains(each); })) {
      plain.push_back(token);
      allow(plain_mask_, token);
    } else {
      others.push_back(token);
    }
  }
  plain_ = make_tree(plain);
  others_ = make_tree(others);
}

bool token_index::is_stop(token_id token) const {
  return std::ranges::count(stop_tokens_, token) > 0;
}

std::string_view token_index::text_of(token_id token) const {
  const std::string_view bytes = tokens_.bytes(token);
  return tokens_.is_special(token) || is_stop(token) || bytes.size() > UINT16_MAX ? "" : bytes;
}

token_index::tree token_index::make_tree(const std::vector<token_id>& members) const {
  std::vector<std::pair<std::string_view, token_id>> sorted;
  sorted.reserve(members.size());
  for (const token_id token : members)
    sorted.emplace_back(tokens_.bytes(token), token);
  std::ranges::sort(sorted);
  tree branches;
  std::vector<std::size_t> path;
  const auto return_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back())
      branches[path.back()].past = static_cast<std::uint32_t>(branches.size());
  };
  std::string_view previous;
  for (const auto& [text, token] : sorted) {
    // Two tokens may have the same bytes, and each needs a last branch of its own.
    return_to(std::min<std::size_t>(std::ranges::mismatch(text, previous).in1 - text.begin(),
                                    text.size() - 1));
    for (std::size_t depth = path.size(); depth < text.size(); ++depth) {
      path.push_back(branches.size());
      branches.push_back({static_cast<std::uint8_t>(text[depth]), depth + 1 == text.size(),
                          static_cast<std::uint16_t>(depth), 0, token});
    }
    previous = text;
  }
  return_to(0);
  branches.shrink_to_fit();
  return branches;
}

automaton::state token_index::start(automaton& rules) const {
  return rules.start(tokens_.strips_leading_space());
}

automaton::state token_index::after(automaton& rules, automaton::state from, token_id token) const {
  return is_stop(token) && rules.accepts(from) ? rules.ended()
                                               : rules.after_token(from, token, text_of(token));
}

void token_index::walk(const tree& branches, automaton& rules, automaton::state from,
                       token_mask& mask) const {
  std::vector<automaton::state> by_depth(tokens_.longest_token_bytes() + 1, from);
  for (std::size_t index = 0; index < branches.size();) {
    const branch& each = branches[index];
    const automaton::state next = rules.after_byte(by_depth[each.depth], each.byte);
    if (next == automaton::dead) {
      index = each.past;
      continue;
    }
    by_depth[each.depth + 1] = next;
    mask[each.token / 32] |= (each.ends_token ? 1U : 0U) << (each.token % 32);
    ++index;
  }
}

automaton::state token_index::after_plain_character(automaton& rules, automaton::state from) const {
  automaton::state agreed = automaton::dead;
  for (const auto& [low, high] : plain_characters_) {
    automaton::state at = from;
    for (std::size_t i = 0; i < low.size(); ++i) {
      const automaton::state next = rules.after_byte(at, low[i]);
      for (auto byte = static_cast<std::uint8_t>(high[i]); byte > static_cast<std::uint8_t>(low[i]);
           --byte)
        if (rules.after_byte(at, byte) != next)
          return automaton::dead;
      at = next;
    }
    if (at == automaton::dead || (agreed != automaton::dead && at != agreed))
      return automaton::dead;
    agreed = at;
  }
  return agreed;
}

bool token_index::allows_all_plain_tokens(automaton& rules, automaton::state at) const {
  for (std::size_t length = 0; length < longest_plain_token && at != automaton::dead; ++length) {
    const automaton::state next = after_plain_character(rules, at);
    if (std::exchange(at, next) == next)
      break;
  }
  return at != automaton::dead;
}

token_mask token_index::allowed(automaton& rules, automaton::state at) const {
  token_mask mask(plain_mask_.size());
  if (allows_all_plain_tokens(rules, at))
    mask = plain_mask_;
  else
    walk(plain_, rules, at, mask);
  walk(others_, rules, at, mask);
  std::vector<token_id> named = rules.named_tokens(at);
  if (rules.accepts(at))
    named.insert(named.end(), stop_tokens_.begin(), stop_tokens_.end());
  for (const token_id token : named)
    if (static_cast<std::uint32_t>(token) < vocabulary_)
      allow(mask, token);
  return mask;
}

} // namespace troupe::shaping
