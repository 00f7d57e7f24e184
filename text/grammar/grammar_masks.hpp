#pragma once

#include "text/grammar/token_index.hpp"

#include <map>

namespace troupe {

std::vector<token_id> tokens_in(const token_mask& mask);

/// Says which tokens may continue a reply. All that it keeps is a cache: the answer follows from
/// the grammar and the reply alone. One thread uses it at a time.
class grammar_masks {
public:
  static constexpr std::size_t default_cache_bytes = std::size_t{64} << 20;

  /// `vocabulary` counts the model's ids. A stop token is allowed where the reply is complete.
  grammar_masks(tokenizer tokens, std::uint32_t vocabulary, std::vector<token_id> stop_tokens,
                std::size_t cache_bytes = default_cache_bytes);
  grammar_masks(const grammar_masks&) = delete;
  grammar_masks& operator=(const grammar_masks&) = delete;

  /// Returns the tokens that may follow `reply`. `grammar` is from `shape::grammar`. While that
  /// object lives, a call for a longer `reply` reads only the new tokens. Throws std::runtime_error
  /// if the grammar is malformed or too ambiguous, or allows no token.
  std::shared_ptr<const token_mask> allowed(const std::shared_ptr<const std::string>& grammar,
                                            std::span<const token_id> reply);

  /// About the bytes that grammars, their states and their masks take.
  [[nodiscard]] std::size_t memory() const { return memory_; }

private:
  struct known_grammar {
    explicit known_grammar(const std::string& written) : rules(written), size(written.size()) {}

    shaping::automaton rules;
    std::size_t size;
    std::unordered_map<shaping::automaton::state, std::shared_ptr<const token_mask>> masks;
    /// Its part of `memory_`.
    std::size_t counted = 0;
  };

  /// How far one reply has been read.
  struct cursor {
    known_grammar* grammar;
    std::vector<token_id> read;
    shaping::automaton::state state = shaping::automaton::dead;
  };

  cursor& cursor_for(const std::shared_ptr<const std::string>& grammar);
  void forget_ended_replies();
  void advance(cursor& reading, std::span<const token_id> reply) const;
  std::shared_ptr<const token_mask> mask_of(known_grammar& known,
                                            shaping::automaton::state at) const;
  void recount(known_grammar& known);
  /// Keeps only the states of the running replies. Masks are soon made again.
  void shrink();

  tokenizer tokens_;
  std::uint32_t vocabulary_;
  std::vector<token_id> stop_tokens_;
  /// The index is made for the first grammar, which many instances never see.
  std::optional<shaping::token_index> index_;
  std::unordered_map<std::string, known_grammar> grammars_;
  std::map<std::weak_ptr<const std::string>, cursor, std::owner_less<>> cursors_;
  std::size_t room_;
  std::size_t full_at_;
  std::size_t memory_ = 0;
};

} // namespace troupe
