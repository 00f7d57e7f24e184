#include "text/tokenizer/tokenizer.hpp"

#include "base/errors.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/stages.hpp"
#include "text/tokenizer/unicode.hpp"
#include "text/tokenizer/wordpiece.hpp"

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace troupe {

using tokenizing::piece;

namespace {

/// Whether the model is WordPiece rather than BPE. The oldest files leave the type out.
bool is_wordpiece(const json_fields& model) {
  model.require_one_of("type", {R"("BPE")", R"("WordPiece")"});
  return model.find("type") != nullptr ? model.required_text("type") == "WordPiece"
                                       : model.find("max_input_chars_per_word") != nullptr;
}

} // namespace

struct tokenizer::pipeline {
  struct token {
    std::size_t offset = 0; ///< Into `all_bytes`.
    std::uint32_t length = 0;
    bool special = false;
  };

  pipeline(const json_fields& file, bool by_pieces)
      : words(file.object("model").object("vocab")), normalizer(file), pre_tokenizer(file),
        decoder(file) {
    if (by_pieces)
      wordpiece.emplace(file.object("model"), words);
    else
      bpe.emplace(file.object("model"), words);
    for (const auto& [spelling, id] : words.entries())
      define(id, decoder.bytes_of(spelling), false);
    read_added_tokens(file);
    post_processor.emplace(file, tokens.size());
  }

  void define(token_id id, std::string_view bytes, bool special) {
    tokens.resize(std::max<std::size_t>(tokens.size(), id + 1));
    tokens[id] = {all_bytes.size(), static_cast<std::uint32_t>(bytes.size()), special};
    all_bytes += bytes;
    longest_token_bytes = std::max(longest_token_bytes, bytes.size());
  }

  void read_added_tokens(const json_fields& file) {
    // Like `tokenizers`, with which the model was trained, this numbers new tokens in the order
    // listed and does not read their "id".
    auto next_id = static_cast<token_id>(words.entries().size());
    for (const auto& entry : file.objects("added_tokens")) {
      const auto content = entry.required_text("content");
      const bool special = entry.flag("special", false);
      const bool normalized = entry.flag("normalized", !special);
      const auto text = normalized ? normalizer.apply(content) : std::string(content);
      if (text.empty())
        continue;
      const auto id = find(content).value_or(next_id);
      next_id = std::max(next_id, id + 1);
      added_ids.emplace(content, id);
      define(id, special ? std::string(content) : decoder.bytes_of(text), special);
      (normalized ? in_normalized_text : in_raw_text)
          .add({.text = text,
                .id = id,
                .single_word = entry.flag("single_word", false),
                .takes_space_before = entry.flag("lstrip", false),
                .takes_space_after = entry.flag("rstrip", false),
                .guarded_bytes = special ? std::min(content.size(), text.size()) : 0});
      if (special)
        special_spellings.add({.text = std::string(content)});
      normalizes_special_tokens |= special && normalized;
    }
  }

  [[nodiscard]] std::optional<token_id> find(std::string_view spelling) const {
    const auto added = added_ids.find(spelling);
    return added != added_ids.end() ? added->second : words.find(spelling);
  }

  [[nodiscard]] token at(token_id id) const {
    return id >= 0 && id < std::ssize(tokens) ? tokens[id] : token{};
  }

  void encode_word(std::string_view word, tokenizing::bpe_model::workspace& scratch,
                   std::vector<token_id>& ids) const {
    if (bpe)
      bpe->encode(word, scratch, ids);
    else
      wordpiece->encode(word, ids);
  }

  /// The model's own vocabulary may hold special tokens, which its merges can then put together.
  /// This takes apart those that `word` has spelled, among the ids from `first` on.
  void respell_special_tokens(std::string_view word, std::size_t first,
                              tokenizing::bpe_model::workspace& scratch,
                              std::vector<token_id>& ids) const {
    const auto begin = ids.begin() + static_cast<std::ptrdiff_t>(first);
    if (std::none_of(begin, ids.end(), [this](token_id id) { return at(id).special; }) ||
        !special_spellings.occurs_in(word))
      return;
    const std::vector<token_id> merged(begin, ids.end());
    ids.resize(first);
    for (const token_id id : merged) {
      if (!at(id).special)
        ids.push_back(id);
      else
        for (std::string_view rest = bytes(id); !rest.empty();
             rest.remove_prefix(tokenizing::first_character(rest).size()))
          encode_word(tokenizing::first_character(rest), scratch, ids);
    }
  }

  /// Normalises a part of a text, which starts at `offset`, one range at a time. So `moved` can be
  /// given the places of the trusted ranges in the result.
  [[nodiscard]] std::string normalize_in_ranges(std::string_view part, std::size_t offset,
                                                std::span<const byte_range> trusted,
                                                std::vector<byte_range>& moved) const {
    // A digit takes the place of what comes before, as no normaliser joins one to its neighbour.
    const std::size_t lead = normalizer.apply("0").size();
    std::string result;
    std::size_t done = 0;
    const auto add_until = [&](std::size_t end) {
      const std::string next(part.substr(done, end - done));
      result += done == 0 ? normalizer.apply(next) : normalizer.apply("0" + next).erase(0, lead);
      done = end;
      return result.size();
    };
    for (auto range = std::ranges::upper_bound(trusted, offset, {}, &byte_range::end);
         range != trusted.end() && range->begin < offset + part.size(); ++range) {
      const std::size_t begin = add_until(std::max(range->begin, offset) - offset);
      moved.push_back({begin, add_until(std::min(range->end - offset, part.size()))});
    }
    add_until(part.size());
    return result;
  }

  [[nodiscard]] std::string_view bytes(token_id id) const {
    return std::string_view(all_bytes).substr(at(id).offset, at(id).length);
  }

  tokenizing::vocabulary words;
  /// The model is either `bpe` or `wordpiece`.
  std::optional<tokenizing::bpe_model> bpe;
  std::optional<tokenizing::wordpiece_model> wordpiece;
  tokenizing::normalizer normalizer;
  tokenizing::pre_tokenizer pre_tokenizer;
  tokenizing::decoder decoder;
  std::optional<tokenizing::post_processor> post_processor;
  tokenizing::added_token_finder in_raw_text;
  tokenizing::added_token_finder in_normalized_text;
  tokenizing::added_token_finder special_spellings;
  bool normalizes_special_tokens = false;
  std::map<std::string, token_id, std::less<>> added_ids;
  std::vector<token> tokens;
  std::string all_bytes;
  std::size_t longest_token_bytes = 0;
};

tokenizer::tokenizer(std::string_view tokenizer_json) {
  // One large block goes back to the system afterwards; many small ones would stay resident.
  boost::json::monotonic_resource memory(8 * tokenizer_json.size());
  boost::json::error_code error;
  auto content = boost::json::parse(tokenizer_json, error, &memory);
  if (error)
    throw std::runtime_error("tokenizer.json is not valid JSON: " + error.message());
  const auto file = json_fields::of_file("tokenizer.json", std::move(content));
  file.require("model");
  pipeline_ = std::make_shared<const pipeline>(file, is_wordpiece(file.object("model")));
}

std::vector<token_id> tokenizer::encode(std::string_view text, bool add_special,
                                        tokenizing::trusted_ranges trusted) const {
  if (const auto valid = tokenizing::valid_utf8_length(text); valid < text.size())
    throw invalid_input(fmt::format("the text is not valid UTF-8 at byte {}", valid));
  const auto& stages = *pipeline_;
  std::vector<token_id> ids;
  tokenizing::bpe_model::workspace scratch;
  const tokenizing::piece_sink encode_word = [&](piece word) {
    const std::size_t first = ids.size();
    stages.encode_word(word.text, scratch, ids);
    if (trusted)
      stages.respell_special_tokens(word.text, first, scratch, ids);
  };
  stages.in_raw_text.split({text, true}, trusted, ids, [&](piece raw) {
    const bool guards = trusted && stages.normalizes_special_tokens && !raw.text.empty();
    std::vector<byte_range> moved;
    const auto normalized =
        guards
            ? stages.normalize_in_ranges(raw.text, raw.text.data() - text.data(), *trusted, moved)
            : stages.normalizer.apply(raw.text);
    stages.in_normalized_text.split(
        {normalized, raw.starts_input}, guards ? tokenizing::trusted_ranges(moved) : std::nullopt,
        ids, [&](piece plain) { stages.pre_tokenizer.split(plain, encode_word); });
  });
  if (add_special)
    stages.post_processor->apply(ids, stages.wordpiece.has_value());
  return ids;
}

bool tokenizer::spells_special_token(std::string_view text) const {
  return pipeline_->special_spellings.occurs_in(text);
}

const std::vector<token_id>& tokenizer::closing_tokens() const {
  return pipeline_->post_processor->closing();
}

std::string_view tokenizer::bytes(token_id id) const {
  return pipeline_->bytes(id);
}

bool tokenizer::is_special(token_id id) const {
  return pipeline_->at(id).special;
}

bool tokenizer::strips_leading_space() const {
  return pipeline_->decoder.strips_leading_space();
}

std::optional<token_id> tokenizer::find(std::string_view token) const {
  return pipeline_->find(token);
}

std::size_t tokenizer::size() const {
  return pipeline_->tokens.size();
}

std::size_t tokenizer::longest_token_bytes() const {
  return pipeline_->longest_token_bytes;
}

} // namespace troupe
