#pragma once

#include "base/token.hpp"
#include "model/tokenizer/stages.hpp"

#include <bitset>
#include <map>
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
};

/// Finds added tokens: the leftmost first, and of those the longest.
class added_token_finder {
public:
  /// The token's text must not be empty.
  void add(const added_token& token);

  /// In the order of the text, appends each token to `ids` and hands the text between to `plain`.
  void split(piece input, std::vector<token_id>& ids, const piece_sink& plain) const;

private:
  [[nodiscard]] const added_token* longest_at(std::string_view text) const;

  std::map<std::string, added_token, std::less<>> tokens_;
  std::bitset<256> first_bytes_;
};

} // namespace troupe::tokenizing
