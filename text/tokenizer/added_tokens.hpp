#pragma once

#include "base/byte_range.hpp"
#include "base/token.hpp"
#include "text/tokenizer/stages.hpp"

#include <bitset>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe::tokenizing {

/// A token that is found in the text as it stands, before the model sees the rest.
struct added_token {
  std::string text;
  token_id id = 0;
  bool single_word = false;
  bool takes_space_before = false;
  bool takes_space_after = false;
  /// How many of its last bytes must be trusted: a special token's own, without a space that
  /// normalising puts before it. 0 for any other token.
  std::size_t guarded_bytes = 0;
};

/// The parts of a text that may spell special tokens, in order and apart. Unset for all of it.
using trusted_ranges = std::optional<std::span<const byte_range>>;

/// Finds added tokens: the leftmost first, and of those the longest.
class added_token_finder {
public:
  /// Adds a token, whose text must not be empty.
  void add(const added_token& token);

  /// In the order of the text, appends each token to `ids` and hands the text between to `plain`.
  void split(piece input, trusted_ranges trusted, std::vector<token_id>& ids,
             const piece_sink& plain) const;

  [[nodiscard]] bool occurs_in(std::string_view text) const;

private:
  [[nodiscard]] const added_token* longest_at(std::string_view text) const;

  std::map<std::string, added_token, std::less<>> tokens_;
  std::bitset<256> first_bytes_;
};

} // namespace troupe::tokenizing
