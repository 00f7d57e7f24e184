#pragma once

#include "text/tokenizer/vocabulary.hpp"

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace troupe::tokenizing {

/// Byte-pair encoding: a word starts as its characters, and neighbours merge by rank. In place
/// of `merges`, a model may have `ranks`, one for each id, which is Troupe's own addition to
/// tokenizer.json. Then, as in SentencePiece, any neighbours that spell a token merge at its rank.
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
      token_id merged;   ///< What that merge makes.
    };
    std::vector<symbol> symbols;
    std::vector<std::uint64_t> candidates; ///< A heap of (rank, index), some of them stale.
    std::vector<std::uint32_t> offsets; ///< Of the symbols in the word, for a model with `ranks`.
  };

  /// `words` must outlive this.
  bpe_model(const json_fields& model, const vocabulary& words);

  /// Appends the word's tokens to `ids`, in nearly linear time.
  void encode(std::string_view word, workspace& scratch, std::vector<token_id>& ids) const;

private:
  struct ranked_merge {
    std::int32_t rank;
    token_id merged;
  };

  void read_merges(const json_fields& model);
  void read_ranks(const json_fields& model);
  void encode_by_ranks(std::string_view word, workspace& scratch, std::vector<token_id>& ids) const;
  [[nodiscard]] std::optional<token_id> find_character(std::string_view character) const;
  [[nodiscard]] bool has_fallback(std::string_view character) const;
  void spell_out(std::string_view word, workspace& scratch) const;
  /// `merge_at(index)` gives the merge, if any, of a symbol with the next.
  void merge_all(workspace& scratch, const auto& merge_at) const;

  const vocabulary* words_;
  boost::unordered_flat_map<std::uint64_t, ranked_merge> merge_of_pair_;
  std::vector<std::int32_t> rank_of_token_;
  std::size_t rank_count_ = 0;
  std::array<std::optional<token_id>, 128> ascii_tokens_;
  std::array<std::optional<token_id>, 256> fallback_tokens_;
  std::optional<token_id> unknown_;
  bool fuses_unknown_ = false;
  bool takes_whole_words_ = false;
};

} // namespace troupe::tokenizing
