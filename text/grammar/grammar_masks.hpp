#pragma once

#include "text/tokenizer/tokenizer.hpp"

#include <span>
#include <string>

namespace troupe {

/// A set of tokens, in which token t is bit t % 32 of word t / 32.
using token_mask = std::vector<std::uint32_t>;

std::vector<token_id> tokens_in(const token_mask& mask);

/// Says which tokens may continue a reply. All that it keeps is a cache: the answer follows from
/// the grammar and the reply alone. One thread uses it at a time.
class grammar_masks {
public:
  static constexpr std::size_t default_cache_bytes = std::size_t{64} << 20;

  /// `vocabulary` counts the model's ids. A stop token is allowed where the reply is complete.
  grammar_masks(tokenizer tokens, std::uint32_t vocabulary, std::vector<token_id> stop_tokens,
                std::size_t cache_bytes = default_cache_bytes);
  ~grammar_masks();

  /// Returns the tokens that may follow `reply`. `grammar` is from `shape::grammar`. While that
  /// object lives, a call for a longer `reply` reads only the new tokens. Throws std::runtime_error
  /// if the grammar is malformed or too ambiguous, or allows no token.
  std::shared_ptr<const token_mask> allowed(const std::shared_ptr<const std::string>& grammar,
                                            std::span<const token_id> reply);

  /// About the bytes that grammars, their states and their masks take.
  [[nodiscard]] std::size_t memory() const;

private:
  class cache;
  std::unique_ptr<cache> cache_;
};

} // namespace troupe
