#include "model/tokenizer/tokenizer.hpp"

#include "base/errors.hpp"
#include "model/tokenizer/added_tokens.hpp"
#include "model/tokenizer/bpe.hpp"
#include "model/tokenizer/setting.hpp"
#include "model/tokenizer/stages.hpp"
#include "model/tokenizer/unicode.hpp"
#include "model/tokenizer/wordpiece.hpp"

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace troupe {

using tokenizing::piece;
using tokenizing::setting;

namespace {

/// The oldest files leave the type out.
bool is_wordpiece(const setting& model) {
  model["type"].require_one_of({R"("BPE")", R"("WordPiece")"});
  return model["type"].present() ? model["type"].text() == "WordPiece"
                                 : model["max_input_chars_per_word"].present();
}

} // namespace

struct tokenizer::pipeline {
  struct token {
    std::size_t offset = 0; ///< Into `all_bytes`.
    std::uint32_t length = 0;
    bool special = false;
  };

  pipeline(const setting& file, bool by_pieces)
      : words(file["model"]["vocab"]), normalizer(file["normalizer"]),
        pre_tokenizer(file["pre_tokenizer"]), decoder(file["decoder"]) {
    if (by_pieces)
      wordpiece.emplace(file["model"], words);
    else
      bpe.emplace(file["model"], words);
    for (const auto& [spelling, id] : words.entries())
      define(id, decoder.bytes_of(spelling), false);
    if (file["added_tokens"].present())
      read_added_tokens(file["added_tokens"]);
    post_processor.emplace(file["post_processor"], tokens.size());
  }

  void define(token_id id, std::string_view bytes, bool special) {
    tokens.resize(std::max<std::size_t>(tokens.size(), id + 1));
    tokens[id] = {all_bytes.size(), static_cast<std::uint32_t>(bytes.size()), special};
    all_bytes += bytes;
    longest_token_bytes = std::max(longest_token_bytes, bytes.size());
  }

  void read_added_tokens(const setting& list) {
    // Like `tokenizers`, with which the model was trained, this numbers new tokens in the order
    // listed and does not read their "id".
    auto next_id = static_cast<token_id>(words.entries().size());
    for (const auto& entry : list.items()) {
      const auto content = entry["content"].text();
      const bool special = entry["special"].flag(false);
      const bool normalized = entry["normalized"].flag(!special);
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
                .single_word = entry["single_word"].flag(false),
                .takes_space_before = entry["lstrip"].flag(false),
                .takes_space_after = entry["rstrip"].flag(false)});
    }
  }

  [[nodiscard]] std::optional<token_id> find(std::string_view spelling) const {
    const auto added = added_ids.find(spelling);
    return added != added_ids.end() ? added->second : words.find(spelling);
  }

  [[nodiscard]] token at(token_id id) const {
    return id >= 0 && id < std::ssize(tokens) ? tokens[id] : token{};
  }

  tokenizing::vocabulary words;
  /// One of these two is the model.
  std::optional<tokenizing::bpe_model> bpe;
  std::optional<tokenizing::wordpiece_model> wordpiece;
  tokenizing::normalizer normalizer;
  tokenizing::pre_tokenizer pre_tokenizer;
  tokenizing::decoder decoder;
  std::optional<tokenizing::post_processor> post_processor;
  tokenizing::added_token_finder in_raw_text;
  tokenizing::added_token_finder in_normalized_text;
  std::map<std::string, token_id, std::less<>> added_ids;
  std::vector<token> tokens;
  std::string all_bytes;
  std::size_t longest_token_bytes = 0;
};

tokenizer::tokenizer(std::string_view tokenizer_json) {
  // One large block goes back to the system afterwards; many small ones would stay resident.
  boost::json::monotonic_resource memory(8 * tokenizer_json.size());
  boost::json::error_code error;
  const auto file = boost::json::parse(tokenizer_json, error, &memory);
  if (error)
    throw std::runtime_error("tokenizer.json is not valid JSON: " + error.message());
  pipeline_ = std::make_shared<const pipeline>(setting(file), is_wordpiece(setting(file)["model"]));
}

std::vector<token_id> tokenizer::encode(std::string_view text, bool add_special) const {
  if (const auto valid = tokenizing::valid_utf8_length(text); valid < text.size())
    throw invalid_input(fmt::format("the text is not valid UTF-8 at byte {}", valid));
  const auto& stages = *pipeline_;
  std::vector<token_id> ids;
  tokenizing::bpe_model::workspace room;
  const tokenizing::piece_sink encode_word = [&](piece word) {
    if (stages.bpe)
      stages.bpe->encode(word.text, room, ids);
    else
      stages.wordpiece->encode(word.text, ids);
  };
  stages.in_raw_text.split({text, true}, ids, [&](piece raw) {
    const auto normalized = stages.normalizer.apply(raw.text);
    stages.in_normalized_text.split({normalized, raw.starts_input}, ids, [&](piece plain) {
      stages.pre_tokenizer.split(plain, encode_word);
    });
  });
  if (add_special)
    stages.post_processor->apply(ids, stages.wordpiece.has_value());
  return ids;
}

const std::vector<token_id>& tokenizer::closing_tokens() const {
  return pipeline_->post_processor->closing();
}

std::string_view tokenizer::bytes(token_id id) const {
  const auto token = pipeline_->at(id);
  return std::string_view(pipeline_->all_bytes).substr(token.offset, token.length);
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
