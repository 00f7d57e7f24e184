#include "model/formats/gguf/gguf_tokenizer.hpp"

#include "model/formats/gguf/gguf_file.hpp"
#include "model/formats/gguf/gguf_vocabulary.hpp"
#include "model/formats/gguf/pre_tokenizers.hpp"
#include "text/tokenizer/unicode.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <boost/json/monotonic_resource.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace troupe {
namespace {

namespace json = boost::json;
using kind = gguf_vocabulary::kind;

/// How SentencePiece writes a space.
constexpr std::string_view space_mark = "▁";

json::object replacing(std::string_view from, std::string_view to) {
  return {{"type", "Replace"}, {"pattern", json::object{{"String", from}}}, {"content", to}};
}

json::object splitting(std::string_view regex, std::string_view behavior) {
  return {{"type", "Split"}, {"behavior", behavior}, {"pattern", json::object{{"Regex", regex}}}};
}

/// Writes the tokenizer.json that does what a file's keys describe.
class tokenizer_writer {
public:
  explicit tokenizer_writer(const gguf_metadata& metadata)
      : metadata_(metadata), vocabulary_(metadata) {
    if (metadata_.flag("tokenizer.ggml.normalizer.nfc", false))
      normalizers_.emplace_back(json::object{{"type", "NFC"}});
  }

  void as_byte_level_bpe() {
    const pre_tokenizer_rules& rules = read_pre_tokenizer(metadata_);
    for (const std::string& pattern : rules.patterns)
      pre_tokenizers_.emplace_back(splitting(pattern, "Isolated"));
    pre_tokenizers_.emplace_back(
        json::object{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}});
    // Such a byte is dropped. As in llama.cpp, its neighbours do not merge across the gap.
    if (const std::string missing = bytes_without_tokens(); !missing.empty())
      pre_tokenizers_.emplace_back(splitting("[" + missing + "]", "Removed"));
    decoders_.emplace_back(json::object{{"type", "ByteLevel"}});
    list_tokens("BPE");
    list_merges();
    model_["ignore_merges"] = rules.ignores_merges;
    frame_by_flags(rules.adds_bos);
  }

  void as_sentencepiece() {
    mark_spaces(metadata_.flag("tokenizer.ggml.add_space_prefix", true));
    list_tokens("BPE");
    rank_by_score();
    fall_back_to_bytes();
    frame_by_flags(true);
  }

  void as_gemma4() {
    mark_spaces(false);
    list_tokens("BPE");
    list_merges();
    fall_back_to_bytes();
    // Early files say that there is no BOS, but the model needs one.
    frame("bos", metadata_.flag("tokenizer.ggml.add_eos_token", false) ? "eos" : nullptr);
  }

  void as_wordpiece() {
    const bool lowers_case = metadata_.flag("tokenizer.ggml.normalizer.lowercase", true);
    normalizers_.emplace_back(json::object{
        {"type", "BertNormalizer"},
        {"lowercase", lowers_case},
        {"strip_accents", metadata_.flag("tokenizer.ggml.normalizer.strip_accents", lowers_case)}});
    pre_tokenizers_.emplace_back(json::object{{"type", "BertPreTokenizer"}});
    decoders_.emplace_back(json::object{{"type", "WordPiece"}, {"prefix", "##"}});
    marks_first_pieces_ = true;
    list_tokens("WordPiece");
    model_["continuing_subword_prefix"] = "##";
    model_["max_input_chars_per_word"] = 100;
    model_["unk_token"] = spelling_of(required("unknown"));
    frame(vocabulary_.with_role("cls") ? "cls" : "bos", "seperator");
  }

  gguf_tokenizer finish() {
    const auto sequence = [](const char* list, const json::array& steps) {
      return json::object{{"type", "Sequence"}, {list, steps}};
    };
    json::object file(&memory_);
    file["added_tokens"] = added_tokens();
    file["normalizer"] = sequence("normalizers", normalizers_);
    file["pre_tokenizer"] = sequence("pretokenizers", pre_tokenizers_);
    file["post_processor"] = post_processor_;
    file["decoder"] = sequence("decoders", decoders_);
    file["model"] = std::move(model_);
    return {json::serialize(file), named_tokens(), vocabulary_.stop_tokens()};
  }

private:
  /// GGUF marks the WordPiece tokens that start a word, and tokenizer.json those that continue one.
  [[nodiscard]] std::string spelling_of(token_id id) const {
    const auto [text, type] = vocabulary_.tokens()[id];
    if (!marks_first_pieces_ || type == kind::control)
      return std::string(text);
    if (text.starts_with(space_mark))
      return std::string(text.substr(space_mark.size()));
    return (type == kind::normal ? "##" : "") + std::string(text);
  }

  [[nodiscard]] std::optional<token_id> in_use(std::string_view role) const {
    const auto id = vocabulary_.with_role(role);
    return id && vocabulary_.tokens()[*id].type != kind::unused ? id : std::nullopt;
  }

  [[nodiscard]] token_id required(std::string_view role) const {
    const auto id = in_use(role);
    if (!id)
      metadata_.refuse(fmt::format("tokenizer.ggml.{}_token_id", role), "names an unused token");
    return *id;
  }

  /// Lists them as a regular expression's class does, in the alphabet of byte-level vocabularies.
  [[nodiscard]] std::string bytes_without_tokens() const {
    std::string missing;
    for (int byte = 0; byte < 256; ++byte) {
      const std::string letter = tokenizing::to_byte_alphabet(std::string{static_cast<char>(byte)});
      if (std::string_view rest = letter; !vocabulary_.find(letter))
        missing += fmt::format("\\x{{{:X}}}", tokenizing::take_code_point(rest));
    }
    return missing;
  }

  void list_tokens(const char* model_type) {
    model_["type"] = model_type;
    json::object& ids = model_["vocab"].emplace_object();
    ids.reserve(vocabulary_.tokens().size());
    for (token_id id = 0; id < std::ssize(vocabulary_.tokens()); ++id)
      if (vocabulary_.tokens()[id].type != kind::unused)
        if (const auto [first, is_new] = ids.emplace(spelling_of(id), id); !is_new)
          metadata_.refuse_object(
              fmt::format("has a token in tokenizer.ggml.tokens, number {}, that repeats number {}",
                          id, first->value().get_int64()));
  }

  void list_merges() {
    constexpr std::string_view key = "tokenizer.ggml.merges";
    metadata_.require(key);
    const std::vector<std::string_view> given = metadata_.texts(key);
    json::array& merges = model_["merges"].emplace_array();
    merges.reserve(given.size());
    std::string joined;
    for (const std::string_view merge : given) {
      const std::string_view left = merge.substr(0, merge.find(' '));
      const std::string_view right = merge.substr(std::min(left.size() + 1, merge.size()));
      if (right.find(' ') != right.npos || !vocabulary_.find(left) || !vocabulary_.find(right) ||
          !vocabulary_.find(joined.assign(left).append(right)))
        metadata_.refuse_object(
            fmt::format("has a merge in {}, number {}, that does not join two tokens into a third",
                        key, merges.size()));
      merges.emplace_back(merge);
    }
  }

  void rank_by_score() {
    constexpr std::string_view key = "tokenizer.ggml.scores";
    vocabulary_.require_one_for_each_token(key, metadata_.length(key).value_or(0));
    const std::vector<float> scores = metadata_.floats(key);
    if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); }))
      metadata_.refuse(key, "holds a score that is not a number");
    std::vector<float> best_first = scores;
    std::ranges::sort(best_first, std::greater());
    json::array& ranks = model_["ranks"].emplace_array();
    ranks.reserve(scores.size());
    for (const float score : scores)
      ranks.emplace_back(std::ranges::lower_bound(best_first, score, std::greater()) -
                         best_first.begin());
  }

  /// With `adds_space`, one is put before each stretch of text between special tokens, unless the
  /// file gives another scheme.
  void mark_spaces(bool adds_space) {
    constexpr std::string_view key = "tokenizer.ggml.metaspace.prepend_scheme";
    const std::string scheme = metadata_.text(key, adds_space ? "always" : "never");
    if (scheme == "first")
      pre_tokenizers_.emplace_back(json::object{{"type", "Metaspace"},
                                                {"replacement", space_mark},
                                                {"prepend_scheme", "first"},
                                                {"split", false}});
    else if (scheme == "always")
      normalizers_.emplace_back(json::object{{"type", "Prepend"}, {"prepend", space_mark}});
    else if (scheme != "never")
      metadata_.refuse(key, "is not supported");
    normalizers_.emplace_back(replacing(" ", space_mark));
    decoders_ = {replacing(space_mark, " "), json::object{{"type", "ByteFallback"}},
                 json::object{{"type", "Fuse"}}};
    if (scheme != "never")
      decoders_.emplace_back(
          json::object{{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }

  void fall_back_to_bytes() {
    model_["byte_fallback"] = true;
    if (const auto unknown = in_use("unknown"))
      model_["unk_token"] = spelling_of(*unknown);
  }

  void frame_by_flags(bool usually_adds_bos) {
    const bool adds_bos = metadata_.flag("tokenizer.ggml.add_bos_token",
                                         usually_adds_bos && in_use("bos").has_value());
    frame(adds_bos ? "bos" : nullptr,
          metadata_.flag("tokenizer.ggml.add_eos_token", false) ? "eos" : nullptr);
  }

  /// Puts the tokens with these roles, each of which may be null, around a text.
  void frame(const char* opening, const char* closing) {
    json::array items;
    json::object tokens;
    const auto add = [&](const char* role) {
      if (role == nullptr)
        return;
      items.emplace_back(json::object{{"SpecialToken", json::object{{"id", role}}}});
      tokens[role].emplace_object()["ids"].emplace_array().emplace_back(required(role));
    };
    add(opening);
    items.emplace_back(json::object{{"Sequence", json::object{{"id", "A"}}}});
    add(closing);
    post_processor_ = {
        {"type", "TemplateProcessing"}, {"single", items}, {"special_tokens", tokens}};
  }

  [[nodiscard]] json::array added_tokens() const {
    // GGUF has no key for the tokens that take the space after them, so Phi-3 is known by its name.
    const std::string name = metadata_.text("general.name", "");
    const bool is_phi3 = boost::icontains(name, "phi-3") || boost::icontains(name, "phi3");
    json::array added;
    for (token_id id = 0; id < std::ssize(vocabulary_.tokens()); ++id) {
      const auto [text, type] = vocabulary_.tokens()[id];
      if (type != kind::control && type != kind::user_defined)
        continue;
      const bool takes_space =
          is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
      added.emplace_back(json::object{{"content", spelling_of(id)},
                                      {"special", type == kind::control},
                                      {"normalized", false},
                                      {"rstrip", takes_space}});
    }
    return added;
  }

  [[nodiscard]] std::map<std::string, std::string> named_tokens() const {
    constexpr auto names_by_role =
        std::to_array<std::pair<const char*, const char*>>({{"bos", "bos_token"},
                                                            {"eos", "eos_token"},
                                                            {"unknown", "unk_token"},
                                                            {"seperator", "sep_token"},
                                                            {"padding", "pad_token"},
                                                            {"cls", "cls_token"},
                                                            {"mask", "mask_token"}});
    std::map<std::string, std::string> named;
    for (const auto& [role, name] : names_by_role)
      if (const auto id = in_use(role))
        named[name] = spelling_of(*id);
    return named;
  }

  const gguf_metadata& metadata_;
  gguf_vocabulary vocabulary_;
  bool marks_first_pieces_ = false;
  /// A few large blocks go back to the system afterwards; many small ones would stay resident.
  json::monotonic_resource memory_{1 << 20};
  json::object model_ = json::object(&memory_);
  json::array normalizers_;
  json::array pre_tokenizers_;
  json::object post_processor_;
  json::array decoders_;
};

} // namespace

gguf_tokenizer read_gguf_tokenizer(const gguf_metadata& metadata) {
  static const std::map<std::string_view, void (tokenizer_writer::*)()> models{
      {"gpt2", &tokenizer_writer::as_byte_level_bpe},
      {"llama", &tokenizer_writer::as_sentencepiece},
      {"gemma4", &tokenizer_writer::as_gemma4},
      {"bert", &tokenizer_writer::as_wordpiece}};
  constexpr std::string_view key = "tokenizer.ggml.model";
  const auto model = models.find(metadata.required_text(key));
  if (model == models.end())
    metadata.refuse(key, "is not supported; Troupe reads gpt2, llama, gemma4 and bert");
  tokenizer_writer writer(metadata);
  (writer.*model->second)();
  return writer.finish();
}

} // namespace troupe
