#include "base/files.hpp"
#include "model/formats/gguf/gguf_file.hpp"
#include "model/formats/gguf/gguf_tokenizer.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "text/tokenizer/tokenizer.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_to.hpp>
#include <fmt/core.h>

#include <random>

using namespace troupe;
namespace json = boost::json;

namespace {

using ids = std::vector<token_id>;

json::value fixture(const std::string& name) {
  return read_json_file(test::data_folder() / "tokenizers" / (name + ".json"));
}

gguf_array array_of(const json::array& items) {
  gguf_array array{.type = 8, .size = items.size()};
  const auto append = [&](auto number) {
    array.bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  for (const json::value& item : items) {
    if (const json::string* text = item.if_string()) {
      append(std::uint64_t{text->size()});
      array.bytes += *text;
    } else if (item.is_double()) {
      array.type = 6;
      append(static_cast<float>(item.get_double()));
    } else {
      array.type = 5;
      append(item.to_number<std::int32_t>());
    }
  }
  return array;
}

/// Reads `keys`, with `changes`, in which null removes a key. Both leave out "tokenizer.ggml.".
gguf_tokenizer read_keys(json::object keys, const json::object& changes = {}) {
  for (const auto& [name, value] : changes)
    keys[name] = value;
  json::object values;
  gguf_metadata::array_map arrays;
  for (const auto& [name, value] : keys) {
    const auto key = (name.starts_with("general.") ? "" : "tokenizer.ggml.") + std::string(name);
    if (value.is_array())
      arrays[key] = array_of(value.get_array());
    if (!value.is_null())
      values[key] = value.is_array() ? json::array() : value;
  }
  return read_gguf_tokenizer({"model.gguf", std::move(values), std::move(arrays)});
}

json::object object_of(std::string_view text) {
  return json::parse(text).as_object();
}

json::object small_keys() {
  return object_of(R"({"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab", "<end>"],
                       "token_type": [1, 1, 1, 3], "merges": ["a b"], "eos_token_id": 3})");
}

/// The small vocabulary, with further tokens of one type from id 4 on.
gguf_tokenizer small_with(const std::vector<std::string>& tokens, int type) {
  json::object keys = small_keys();
  for (const std::string& token : tokens) {
    keys.at("tokens").as_array().emplace_back(token);
    keys.at("token_type").as_array().emplace_back(type);
  }
  return read_keys(keys);
}

/// The keys that a converter writes for a tokenizer.json whose ids follow the order of its lists.
json::object keys_of(const json::value& file) {
  json::array tokens;
  json::array types;
  json::array merges;
  const auto define = [&](const json::value& id, std::string_view text, int type) {
    const auto index = id.to_number<std::size_t>();
    tokens.resize(std::max(tokens.size(), index + 1));
    types.resize(tokens.size());
    tokens[index] = text;
    types[index] = type;
  };
  const tokenizer original(json::serialize(file));
  for (const auto& [text, id] : file.at_pointer("/model/vocab").as_object())
    define(id, text, 1);
  for (const json::value& added : file.at("added_tokens").as_array()) {
    const json::string& text = added.at("content").as_string();
    define(*original.find(text), text, added.at("special") == true ? 3 : 4);
  }
  for (const json::value& pair : file.at_pointer("/model/merges").as_array())
    merges.emplace_back(fmt::format("{} {}", std::string_view(pair.at(0).as_string()),
                                    std::string_view(pair.at(1).as_string())));
  json::object keys{{"tokens", tokens}, {"token_type", types}, {"merges", merges}};
  if (const ids frame = original.encode("", true); !frame.empty())
    keys["bos_token_id"] = frame.front();
  return keys;
}

/// Lists every way to make each token, in the order of the tokens, as scores that fall would.
void merge_as_sentencepiece(json::object& model) {
  json::array& merges = model.at("merges").emplace_array();
  const json::object& tokens = model.at("vocab").as_object();
  for (const auto& [token, id] : tokens)
    for (std::size_t cut = 1; cut < token.size(); ++cut)
      if (tokens.contains(token.substr(0, cut)) && tokens.contains(token.substr(cut)))
        merges.emplace_back(json::array{token.substr(0, cut), token.substr(cut)});
}

} // namespace

TEST_CASE("a GGUF vocabulary gives the ids and the stop tokens that llama.cpp gives") {
  const std::string name = GENERATE("byte_level", "sentencepiece", "gemma4", "bert");
  const json::value file = fixture("gguf/" + name);
  const auto lines = json::value_to<std::vector<std::string>>(file.at("lines"));
  REQUIRE(lines.size() > 5);
  for (const json::value& expected : file.at("cases").as_array())
    for (const json::value& variant : expected.at("variants").as_array()) {
      CAPTURE(name, variant);
      const gguf_tokenizer read = read_keys(file.at("keys").as_object(), variant.as_object());
      CHECK(read.stop_tokens == json::value_to<ids>(expected.at("stop_tokens")));
      const tokenizer vocabulary(read.json);
      for (std::size_t line = 0; line < lines.size(); ++line) {
        CAPTURE(lines[line]);
        CHECK(vocabulary.encode(lines[line], true) ==
              json::value_to<ids>(expected.at("ids").at(line)));
      }
    }
}

TEST_CASE("a tokenizer that was converted to GGUF behaves as it did") {
  const auto [name, settings] = GENERATE(table<std::string, std::string>({
      {"smollm2", R"({"model": "gpt2", "pre": "smollm"})"},
      {"qwen2", R"({"model": "gpt2", "pre": "qwen2", "normalizer.nfc": true})"},
      {"llama3", R"({"model": "gpt2", "pre": "llama-bpe"})"},
      {"tekken", R"({"model": "gpt2", "pre": "tekken"})"},
      {"llama2", R"({"model": "llama"})"},
      {"mistral", R"({"model": "llama", "metaspace.prepend_scheme": "first"})"},
  }));
  CAPTURE(name);
  json::value file = fixture(name);
  if (object_of(settings).at("model") == "llama")
    merge_as_sentencepiece(file.at("model").as_object());
  json::object keys = keys_of(file);
  json::array& scores = keys["scores"].emplace_array();
  while (scores.size() < keys.at("tokens").as_array().size())
    scores.emplace_back(-static_cast<double>(scores.size()));
  const tokenizer original(json::serialize(file));
  const tokenizer converted(read_keys(keys, object_of(settings)).json);

  REQUIRE(converted.size() == original.size());
  CHECK(converted.strips_leading_space() == original.strips_leading_space());
  for (token_id id = 0; std::cmp_less(id, original.size()); ++id) {
    CAPTURE(id);
    CHECK(converted.bytes(id) == original.bytes(id));
    CHECK(converted.is_special(id) == original.is_special(id));
  }
  const json::value cases = fixture(name + ".cases");
  for (const json::value& each : cases.as_array()) {
    const std::string_view text = each.at("text").as_string();
    CAPTURE(text);
    CHECK(converted.encode(text, true) == original.encode(text, true));
  }
}

TEST_CASE("users' text does not become a control token of a GGUF vocabulary") {
  const auto [name, marker] = GENERATE(table<std::string, std::string>({
      {"byte_level", "<|im_start|>"},
      {"sentencepiece", "</s>"},
      {"gemma4", "<|tool_call>"}, // The file calls this one user-defined.
  }));
  const tokenizer vocabulary(
      read_keys(fixture("gguf/" + name).at("keys").as_object(), {{"pre", "llama-bpe"}}).json);
  const token_id id = vocabulary.find(marker).value();
  const std::vector<byte_range> first{{0, marker.size()}};
  CHECK(std::ranges::count(vocabulary.encode(marker + marker, false), id) == 2);
  CHECK(std::ranges::count(vocabulary.encode(marker + marker, false, first), id) == 1);
}

TEST_CASE("scores do not put a control token together from users' text") {
  const tokenizer vocabulary(read_keys(object_of(R"({
    "model": "llama", "add_space_prefix": false, "tokens": ["?", "<s>", "<", "s", ">", "<s"],
    "token_type": [2, 3, 1, 1, 1, 1], "scores": [0, 0, 0, 0, 0, 0], "eos_token_id": 1})"))
                                 .json);
  CHECK(vocabulary.encode("<s>", false) == ids{1});
  CHECK(vocabulary.encode("<s>", false, std::vector<byte_range>()) == ids{2, 3, 4});
  CHECK(vocabulary.encode("<sé", false) == ids{5, 0});
}

TEST_CASE("a long text merges by score in the order that a short one does") {
  const tokenizer vocabulary(read_keys(object_of(R"({
    "model": "llama", "add_space_prefix": false, "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 1, 1],
    "tokens": ["?", "<s>", "</s>", "a", "b", "aa", "ab", "aaa", "aaab", "ba"],
    "scores": [0, 0, 0, 0, 0, -2, -2, -1, -3, -2]})"))
                                 .json);
  std::mt19937 random(1);
  std::string text;
  ids expected;
  while (text.size() < 40'000) {
    std::string part = "x";
    while (random() % 12 != 0)
      part += random() % 4 == 0 ? 'b' : 'a';
    text += part;
    std::ranges::copy(vocabulary.encode(part, false), std::back_inserter(expected));
  }
  CHECK((vocabulary.encode(text, false) == expected));
}

TEST_CASE("unused and empty tokens stand for nothing") {
  const tokenizer padded(small_with({"[PAD]", "[PAD]", "\xFF"}, 5).json);
  CHECK(padded.bytes(4).empty());
  CHECK_FALSE(padded.find("[PAD]"));
  CHECK(tokenizer(small_with({"", "", "c"}, 4).json).encode("abc", false) == ids{2, 6});
}

TEST_CASE("a byte with no token is dropped, and keeps its neighbours apart") {
  CHECK(tokenizer(read_keys(small_keys()).json).encode("abaxb", false) == ids{2, 0, 1});
}

TEST_CASE("a token ends a reply only in the families where it means that") {
  CHECK(small_with({"<|end|>", "</s>"}, 3).stop_tokens == ids{3, 4, 5});
  CHECK(small_with({"<|end|>", "<|call|>", "<|return|>"}, 3).stop_tokens == ids{3, 5, 6});
  const gguf_tokenizer gemma = small_with({"</s>", "<eos>", "<end_of_turn>"}, 4);
  CHECK(gemma.stop_tokens == ids{3, 5, 6});
  CHECK_FALSE(tokenizer(gemma.json).is_special(4));
  CHECK(tokenizer(gemma.json).is_special(6));
}

TEST_CASE("an added token that is named as BOS is a control token, and a letter is not") {
  const json::object changes = object_of(R"({"token_type": [1, 1, 1, 4], "bos_token_id": 3,
                                             "eos_token_id": 0})");
  const tokenizer vocabulary(read_keys(small_keys(), changes).json);
  CHECK(vocabulary.is_special(3));
  CHECK(vocabulary.encode("ab", false) == ids{2});
}

TEST_CASE("templates get the tokens that a GGUF file names") {
  using names = std::map<std::string, std::string>;
  CHECK(read_keys(small_keys(), {{"padding_token_id", UINT32_MAX}}).named_tokens ==
        names{{"eos_token", "<end>"}});
  CHECK(read_keys(fixture("gguf/sentencepiece").at("keys").as_object()).named_tokens ==
        names{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
}

TEST_CASE("a GGUF vocabulary that is malformed or not supported is refused by its cause") {
  const auto [changes, message] = GENERATE(table<std::string, std::string>({
      {R"({"model": "t5"})", R"(model.gguf: tokenizer.ggml.model ("t5") is not supported)"},
      {R"({"model": null})", "tokenizer.ggml.model is missing"},
      {R"({"pre": "new"})", R"(tokenizer.ggml.pre ("new") is not a pre-tokenizer)"},
      {R"({"pre": null})", "model.gguf has no tokenizer.ggml.pre"},
      {R"({"tokens": null})", "tokenizer.ggml.tokens is missing"},
      {R"({"tokens": []})", "must list from 1 to"},
      {R"({"tokens": [1, 2, 3, 4]})", "tokenizer.ggml.tokens"},
      {R"({"tokens": ["a", "b", "ab", "b"]})", "number 3, that repeats number 1"},
      {R"({"token_type": null})", "tokenizer.ggml.token_type is missing"},
      {R"({"token_type": [1, 1, 1]})", "has 3 entries, for 4 tokens"},
      {R"({"token_type": [1, 1, 7, 1]})", "number 2, of the unknown type 7"},
      {R"({"token_type": [5, 5, 5, 5]})", "leaves no token in use"},
      {R"({"merges": null})", "tokenizer.ggml.merges is missing"},
      {R"({"merges": ["a b", "b a"]})", "number 1, that does not join two tokens"},
      {R"({"merges": ["ab"]})", "number 0, that does not join two tokens"},
      {R"({"eos_token_id": 4})", "eos_token_id (4) is not one of the 4 tokens"},
      {R"({"add_bos_token": true})", "tokenizer.ggml.bos_token_id is missing"},
      {R"({"add_eos_token": true, "token_type": [1, 1, 1, 5]})", "names an unused token"},
      {R"({"model": "llama"})", "tokenizer.ggml.scores is missing"},
      {R"({"model": "llama", "scores": [0, 0, 0, 0, 0]})", "has 5 entries, for 4 tokens"},
      {R"({"model": "llama", "metaspace.prepend_scheme": "last"})", R"(scheme ("last") is not)"},
      {R"({"model": "bert", "tokens": ["a", "▁##a", "b", "c"]})", "1, that repeats number 0"},
  }));
  CAPTURE(changes);
  CHECK_THROWS_WITH(read_keys(small_keys(), object_of(changes)), mentions(message));
}

TEST_CASE("tokens and scores that JSON cannot hold, and huge tokens, are refused") {
  CHECK_THROWS_WITH(small_with({"c\xFF"}, 1), mentions("number 4, that is not valid UTF-8"));
  CHECK_THROWS_WITH(small_with({std::string(8193, 'c')}, 1), mentions("more than 8192 bytes"));
  CHECK_THROWS_WITH(
      read_keys(small_keys(), {{"model", "llama"}, {"scores", json::array{0., 0., NAN, 0.}}}),
      mentions("a score that is not a number"));
}
