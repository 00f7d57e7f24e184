#include "text/tokenizer/bpe.hpp"

#include "base/ensure.hpp"
#include "text/tokenizer/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace troupe::tokenizing {
namespace {

constexpr std::int32_t none = -1;
/// In a word of fewer symbols than this, a list for each rank costs more than it saves.
constexpr std::size_t long_word_symbols = 16384;

std::uint64_t pack(std::int32_t high, std::int32_t low) {
  return static_cast<std::uint64_t>(high) << 32 | static_cast<std::uint32_t>(low);
}

/// A merge is written "a b" or ["a", "b"].
std::optional<std::array<std::string_view, 2>> halves_of(const boost::json::value& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.get_string();
    if (std::ranges::count(text, ' ') == 1)
      return {{text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)}};
  } else if (merge.is_array()) {
    const auto& pair = merge.get_array();
    if (pair.size() == 2 && pair[0].is_string() && pair[1].is_string())
      return {{pair[0].get_string(), pair[1].get_string()}};
  }
  return std::nullopt;
}

} // namespace

bpe_model::bpe_model(const json_fields& model, const vocabulary& words) : words_(&words) {
  model.require_one_of("dropout", {"0", "0E0"});
  model.require_one_of("continuing_subword_prefix", {R"("")"});
  model.require_one_of("end_of_word_suffix", {R"("")"});
  fuses_unknown_ = model.flag("fuse_unk", false);
  takes_whole_words_ = model.flag("ignore_merges", false);
  if (model.find("ranks") != nullptr)
    read_ranks(model);
  else
    read_merges(model);

  for (std::size_t byte = 0; byte < ascii_tokens_.size(); ++byte)
    ascii_tokens_[byte] = words_->find(std::string{static_cast<char>(byte)});
  if (model.flag("byte_fallback", false))
    for (std::size_t byte = 0; byte < fallback_tokens_.size(); ++byte)
      fallback_tokens_[byte] = words_->find(fmt::format("<0x{:02X}>", byte));
  // Some byte-level files name an unknown token that they neither hold nor ever need.
  if (const auto unknown = model.text("unk_token"))
    unknown_ = words_->find(*unknown);
}

void bpe_model::read_merges(const json_fields& model) {
  model.require("merges");
  const boost::json::array& merges = model.list("merges");
  merge_of_pair_.reserve(merges.size());
  for (const auto& merge : merges) {
    const auto halves = halves_of(merge);
    if (!halves)
      model.refuse_object(
          fmt::format("has the merge {}, which is not a pair of tokens", json_excerpt(merge)));
    const auto id_of = [&](std::string_view spelling) {
      const auto id = words_->find(spelling);
      if (!id)
        model.refuse_object(fmt::format("has the merge {}, but {} is not in the vocabulary",
                                        json_excerpt(merge),
                                        json_excerpt(boost::json::value(spelling))));
      return *id;
    };
    const auto [left, right] = *halves;
    const std::uint64_t pair = pack(id_of(left), id_of(right));
    merge_of_pair_[pair] = {static_cast<std::int32_t>(rank_count_++),
                            id_of(std::string(left).append(right))};
  }
}

void bpe_model::read_ranks(const json_fields& model) {
  const boost::json::array& ranks = model.list("ranks");
  rank_count_ = ranks.size();
  for (const auto& rank : ranks) {
    if (!rank.is_int64() || rank.get_int64() < 0 || rank.get_int64() >= std::ssize(ranks))
      model.refuse("ranks", "must hold whole numbers below its length");
    rank_of_token_.push_back(static_cast<std::int32_t>(rank.get_int64()));
  }
  for (const auto& [spelling, id] : words_->entries())
    if (id >= std::ssize(ranks))
      model.refuse("ranks", "must have an entry for each id");
}

void bpe_model::encode(std::string_view word, workspace& scratch,
                       std::vector<token_id>& ids) const {
  if (const auto whole = takes_whole_words_ ? words_->find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  ensure(word.size() < std::numeric_limits<std::int32_t>::max(), "a word's symbols can be indexed");
  if (!rank_of_token_.empty()) {
    encode_by_ranks(word, scratch, ids);
    return;
  }
  spell_out(word, scratch);
  const auto& symbols = scratch.symbols;
  if (symbols.empty())
    return;
  merge_all(scratch, [&](std::int32_t index) {
    const auto found =
        merge_of_pair_.find(pack(symbols[index].id, symbols[symbols[index].next].id));
    return found == merge_of_pair_.end() ? std::nullopt : std::optional(found->second);
  });
  for (std::int32_t index = 0; index != none; index = symbols[index].next)
    ids.push_back(symbols[index].id);
}

/// Here a character that is no token may still be part of one, so the fallback comes last.
void bpe_model::encode_by_ranks(std::string_view word, workspace& scratch,
                                std::vector<token_id>& ids) const {
  auto& symbols = scratch.symbols;
  auto& offsets = scratch.offsets;
  symbols.clear();
  offsets.clear();
  for (std::size_t offset = 0; offset < word.size();) {
    const auto character = first_character(word.substr(offset));
    const auto index = static_cast<std::int32_t>(symbols.size());
    symbols.push_back({find_character(character).value_or(none), index - 1, index + 1, none, none});
    offsets.push_back(static_cast<std::uint32_t>(offset));
    offset += character.size();
  }
  if (symbols.empty())
    return;
  symbols.back().next = none;
  const auto text_between = [&](std::int32_t first, std::int32_t end) {
    return word.substr(offsets[first], end == none ? word.npos : offsets[end] - offsets[first]);
  };
  merge_all(scratch, [&](std::int32_t index) {
    const auto id = words_->find(text_between(index, symbols[symbols[index].next].next));
    return id ? std::optional(ranked_merge{rank_of_token_[*id], *id}) : std::nullopt;
  });
  for (std::int32_t index = 0; index != none; index = symbols[index].next) {
    const std::string_view text = text_between(index, symbols[index].next);
    if (symbols[index].id != none)
      ids.push_back(symbols[index].id);
    else if (has_fallback(text))
      for (const unsigned char byte : text)
        ids.push_back(*fallback_tokens_[byte]);
    else if (unknown_)
      ids.push_back(*unknown_);
  }
}

std::optional<token_id> bpe_model::find_character(std::string_view character) const {
  return character.size() == 1 ? ascii_tokens_[character[0]] : words_->find(character);
}

bool bpe_model::has_fallback(std::string_view character) const {
  return std::ranges::all_of(
      character, [this](unsigned char byte) { return fallback_tokens_[byte].has_value(); });
}

/// A character with no token, no fallback and no unknown token is dropped, as it was in training.
void bpe_model::spell_out(std::string_view word, workspace& scratch) const {
  auto& symbols = scratch.symbols;
  symbols.clear();
  const auto append = [&](token_id id) {
    const auto index = static_cast<std::int32_t>(symbols.size());
    symbols.push_back({id, index - 1, index + 1, none, none});
  };
  bool unknown_pending = false;
  while (!word.empty()) {
    const auto character = first_character(word);
    word.remove_prefix(character.size());
    if (const auto id = find_character(character)) {
      if (std::exchange(unknown_pending, false))
        append(*unknown_);
      append(*id);
    } else if (has_fallback(character)) {
      for (const unsigned char byte : character)
        append(*fallback_tokens_[byte]);
    } else if (unknown_ && std::exchange(unknown_pending, true) && !fuses_unknown_) {
      append(*unknown_);
    }
  }
  if (unknown_pending)
    append(*unknown_);
  if (!symbols.empty())
    symbols.back().next = none;
}

void bpe_model::merge_all(workspace& scratch, const auto& merge_at) const {
  auto& symbols = scratch.symbols;
  auto& candidates = scratch.candidates;
  // In a long word, pairs wait by rank until its turn comes, which keeps the heap small.
  const bool long_word = symbols.size() > long_word_symbols;
  std::vector<std::vector<std::int32_t>> waiting(long_word ? rank_count_ : 0);
  std::int32_t turn = long_word ? none : std::numeric_limits<std::int32_t>::max();

  const auto offer = [&](std::uint64_t candidate) {
    candidates.push_back(candidate);
    std::push_heap(candidates.begin(), candidates.end(), std::greater());
  };
  const auto rank_pair_at = [&](std::int32_t index) {
    auto& left = symbols[index];
    left.rank = none;
    if (left.next == none)
      return;
    const std::optional<ranked_merge> found = merge_at(index);
    if (!found)
      return;
    left.rank = found->rank;
    left.merged = found->merged;
    if (left.rank > turn)
      waiting[left.rank].push_back(index);
    else
      offer(pack(left.rank, index));
  };
  const auto merge_through = [&](std::uint64_t last) {
    while (!candidates.empty() && candidates.front() <= last) {
      std::pop_heap(candidates.begin(), candidates.end(), std::greater());
      const auto rank = static_cast<std::int32_t>(candidates.back() >> 32);
      const auto index = static_cast<std::int32_t>(candidates.back());
      candidates.pop_back();
      auto& left = symbols[index];
      if (left.rank != rank)
        continue;
      auto& right = symbols[left.next];
      right.rank = none;
      left.id = left.merged;
      left.next = right.next;
      if (left.next != none)
        symbols[left.next].previous = index;
      rank_pair_at(index);
      if (left.previous != none)
        rank_pair_at(left.previous);
    }
  };
  constexpr std::uint64_t all = std::numeric_limits<std::uint64_t>::max();

  for (std::int32_t index = 0; index != none; index = symbols[index].next)
    rank_pair_at(index);
  merge_through(all);
  for (turn = 0; turn < std::ssize(waiting); ++turn) {
    std::vector<std::int32_t> due = std::move(waiting[turn]);
    std::erase_if(due, [&](std::int32_t index) { return symbols[index].rank != turn; });
    if (!std::ranges::is_sorted(due))
      std::ranges::stable_sort(due);
    for (const std::int32_t index : due) {
      offer(pack(turn, index));
      merge_through(pack(turn, index));
    }
    merge_through(all);
  }
}

} // namespace troupe::tokenizing
