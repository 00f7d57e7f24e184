#include "text/tokenizer/wordpiece.hpp"

#include <algorithm>

namespace troupe::tokenizing {
namespace {

bool starts_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

/// Moves the longest of `pieces` that begins `rest` to `ids`, if there is one.
bool take_longest(const vocabulary::map& pieces, std::size_t longest, std::string_view& rest,
                  std::vector<token_id>& ids) {
  for (std::size_t size = std::min(longest, rest.size()); size > 0; --size) {
    if (size < rest.size() && !starts_character(rest[size]))
      continue;
    if (const auto found = pieces.find(rest.substr(0, size)); found != pieces.end()) {
      ids.push_back(found->second);
      rest.remove_prefix(size);
      return true;
    }
  }
  return false;
}

} // namespace

wordpiece_model::wordpiece_model(const json_fields& model, const vocabulary& words)
    : first_pieces_(&words.entries()) {
  model.require("max_input_chars_per_word");
  longest_word_characters_ = *model.whole("max_input_chars_per_word", 0, INT64_MAX);
  const auto unknown = words.find(model.required_text("unk_token"));
  if (!unknown)
    model.refuse("unk_token", "is not in the vocabulary");
  unknown_ = *unknown;
  const auto prefix = model.required_text("continuing_subword_prefix");
  for (const auto& [spelling, id] : words.entries()) {
    longest_first_bytes_ = std::max(longest_first_bytes_, spelling.size());
    if (spelling.starts_with(prefix)) {
      later_pieces_.emplace(spelling.substr(prefix.size()), id);
      longest_later_bytes_ = std::max(longest_later_bytes_, spelling.size() - prefix.size());
    }
  }
}

void wordpiece_model::encode(std::string_view word, std::vector<token_id>& ids) const {
  const std::size_t before = ids.size();
  const bool too_long = std::ssize(word) > longest_word_characters_ &&
                        std::ranges::count_if(word, starts_character) > longest_word_characters_;
  bool known = !too_long && take_longest(*first_pieces_, longest_first_bytes_, word, ids);
  while (known && !word.empty())
    known = take_longest(later_pieces_, longest_later_bytes_, word, ids);
  if (!known) {
    ids.resize(before);
    ids.push_back(unknown_);
  }
}

} // namespace troupe::tokenizing
