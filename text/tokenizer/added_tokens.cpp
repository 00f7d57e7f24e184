#include "text/tokenizer/added_tokens.hpp"

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/unicode.hpp"

#include <algorithm>

namespace troupe::tokenizing {
namespace {

bool is_space(std::string_view character) {
  static const pattern space(R"(\s)");
  return space.occurs_in(character);
}

bool is_in_word(std::string_view character) {
  static const pattern word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}])");
  return word.occurs_in(character);
}

std::string_view without_leading_space(std::string_view text) {
  while (is_space(first_character(text)))
    text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (is_space(last_character(text)))
    text.remove_suffix(last_character(text).size());
  return text;
}

bool covers(std::span<const byte_range> ranges, byte_range part) {
  const auto last = std::ranges::lower_bound(ranges, part.end, {}, &byte_range::end);
  return last != ranges.end() && last->begin <= part.begin;
}

} // namespace

void added_token_finder::add(const added_token& token) {
  first_bytes_.set(static_cast<unsigned char>(token.text.front()));
  tokens_[token.text] = token;
}

const added_token* added_token_finder::longest_at(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text.front())])
    return nullptr;
  // A token that begins the text also begins every token that sorts between the two.
  for (auto after = tokens_.upper_bound(text); after != tokens_.begin();
       after = tokens_.upper_bound(text)) {
    const auto& [spelling, token] = *std::prev(after);
    if (text.starts_with(spelling))
      return &token;
    text = {text.begin(), std::ranges::mismatch(text, spelling).in1};
  }
  return nullptr;
}

bool added_token_finder::occurs_in(std::string_view text) const {
  while (!text.empty() && longest_at(text) == nullptr)
    text.remove_prefix(1);
  return !text.empty();
}

void added_token_finder::split(piece input, trusted_ranges trusted, std::vector<token_id>& ids,
                               const piece_sink& plain) const {
  const auto text = input.text;
  std::size_t done = 0;
  std::size_t space_taken_until = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto* token = longest_at(text.substr(at));
    const std::size_t end = token != nullptr ? at + token->text.size() : at;
    if (token == nullptr || (trusted && token->guarded_bytes > 0 &&
                             !covers(*trusted, {end - token->guarded_bytes, end}))) {
      ++at;
      continue;
    }
    const auto begin = at;
    at = end;
    if (token->single_word && (is_in_word(last_character(text.substr(0, begin))) ||
                               is_in_word(first_character(text.substr(at)))))
      continue;
    if (begin > done) {
      auto before = input.part(done, begin);
      if (token->takes_space_before)
        before.text = without_trailing_space(before.text);
      plain(before);
    }
    ids.push_back(token->id);
    done = at;
    if (token->takes_space_after) {
      const auto rest = without_leading_space(text.substr(std::max(at, space_taken_until)));
      done = space_taken_until = text.size() - rest.size();
    }
  }
  plain(input.part(done, text.size()));
}

} // namespace troupe::tokenizing
