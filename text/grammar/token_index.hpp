#pragma once

#include "text/grammar/automaton.hpp"
#include "text/grammar/characters.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace troupe {

/// A set of tokens, in which token t is bit t % 32 of word t / 32.
using token_mask = std::vector<std::uint32_t>;

} // namespace troupe

namespace troupe::shaping {

/// A vocabulary, arranged to find quickly the tokens that an automaton allows.
class token_index {
public:
  token_index(tokenizer tokens, std::uint32_t vocabulary, std::vector<token_id> stop_tokens);

  automaton::state start(automaton& rules) const;
  automaton::state after(automaton& rules, automaton::state from, token_id token) const;
  token_mask allowed(automaton& rules, automaton::state at) const;

private:
  /// A tree of the tokens' bytes is a list of these, each before its descendants.
  struct branch {
    std::uint8_t byte;
    bool ends_token;
    /// The depth of its parent.
    std::uint16_t depth;
    /// The first branch that does not descend from it.
    std::uint32_t past;
    token_id token;
  };
  using tree = std::vector<branch>;

  [[nodiscard]] bool is_stop(token_id token) const;
  /// Returns a token's bytes, or none for one that may not stand for text.
  [[nodiscard]] std::string_view text_of(token_id token) const;
  [[nodiscard]] tree make_tree(const std::vector<token_id>& members) const;
  void walk(const tree& branches, automaton& rules, automaton::state from, token_mask& mask) const;
  /// Where every plain character leads; dead unless they agree.
  automaton::state after_plain_character(automaton& rules, automaton::state from) const;
  bool allows_all_plain_tokens(automaton& rules, automaton::state at) const;

  tokenizer tokens_;
  std::uint32_t vocabulary_;
  std::vector<token_id> stop_tokens_;
  std::vector<byte_ranges> plain_characters_ = to_utf8(char_set::plain());
  /// Nearly every token is a few characters that need no escape. A string allows those together,
  /// which leaves only a small tree to walk.
  token_mask plain_mask_;
  tree plain_;
  tree others_;
};

} // namespace troupe::shaping
