#pragma once

#include "text/tokenizer/vocabulary.hpp"

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace troupe::tokenizing {

/// Byte-pair encoding: a word starts as its characters, and neighbours merge by rank.
class bpe_model {
public:
  /// Room for merging, which one thread reuses from word to word.
  struct workspace {
    /// A token in a list that is linked by index.
    struct symbol {
      token_id id;
      std::int32_t previous;
      std::int32_t next;
      std::int32_t rank; ///< Of the merge with the next symbol.
    };
    std::vector<symbol> symbols;
    std::vector<std::uint64_t> candidates; ///< A heap of (rank, index), some of them stale.
  };

  /// `words` must outlive this.
  bpe_model(const json_fields& model, const vocabulary& words);

  /// Appends the word's tokens to `ids`, in nearly linear time.
  void encode(std::string_view word, workspace& scratch, std::vector<token_id>& ids) const;

private:
  void read_merges(const json_fields& model);
  void spell_out(std::string_view word, workspace& scratch) const;
  void merge_all(workspace& scratch) const;

  const vocabulary* words_;
  boost::unordered_flat_map<std::uint64_t, std::int32_t> rank_of_pair_;
  std::vector<token_id> merged_by_rank_;
  std::array<std::optional<token_id>, 128> ascii_tokens_;
  std::array<std::optional<token_id>, 256> fallback_tokens_;
  std::optional<token_id> unknown_;
  bool fuses_unknown_ = false;
  bool takes_whole_words_ = false;
};

} // namespace troupe::tokenizing
