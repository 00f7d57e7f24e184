// The input is tokenizer.json and a text. The text also goes through a whole, valid tokenizer.

#include "base/errors.hpp"
#include "base/files.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/scratch_folder.hpp"
#include "text/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace troupe::fuzz {
namespace {

namespace json = boost::json;

std::filesystem::path fixture(const std::string& name) {
  return test::data_folder() / "tokenizers" / (name + ".json");
}

bool has_common_letters(std::string_view spelling) {
  return spelling.find_first_not_of("theaĠ▁# ") == spelling.npos;
}

/// A whole vocabulary would take most of the fuzzer's time and most of its mutations.
void shrink(json::object& model) {
  json::object kept{{"keeps the special tokens' ids in range", 999}};
  for (const auto& [spelling, id] : model.at("vocab").as_object())
    if (has_common_letters(spelling) || spelling == "<unk>" || spelling == "[UNK]" ||
        spelling == "<0xC3>" || spelling == "<0xA9>")
      kept[spelling] = id;
  model.at("vocab") = kept;
  if (json::value* merges = model.if_contains("merges")) {
    const auto is_rare = [](const json::value& part) {
      return !has_common_letters(part.as_string());
    };
    json::array& all = merges->as_array();
    const auto dropped = std::ranges::remove_if(all, [&](const json::value& merge) {
      return merge.is_array() ? std::ranges::any_of(merge.get_array(), is_rare) : is_rare(merge);
    });
    all.erase(dropped.begin(), dropped.end());
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const char* name :
       {"bert", "bert_options", "byte_level_options", "llama2", "llama2_normalized", "llama3",
        "mistral", "qwen2", "sentencepiece_options", "smollm2", "tekken"}) {
    json::value file = read_json_file(fixture(name));
    shrink(file.at("model").as_object());
    std::string text = "The heat's at 1234,\r\n  thé e\u0301\u0323 世界 각 İ😀";
    for (const json::value& added : file.at("added_tokens").as_array())
      text.append(added.at("content").as_string()).append(" a ");
    inputs.push_back(join_input(file, text));
  }
  return inputs;
}

void check_round_trip(std::string_view text) {
  static const std::array lossless{tokenizer(read_file(fixture("llama3"))),
                                   tokenizer(read_file(fixture("smollm2"))),
                                   tokenizer(read_file(fixture("tekken")))};
  const tokenizer& chosen = lossless[text.size() % lossless.size()];
  std::string decoded;
  for (const token_id id : chosen.encode(text, false))
    decoded += chosen.bytes(id);
  expect(decoded == text, "byte-level tokens spell the text that they came from");
}

bool run(std::string_view input) {
  const auto [file, text] = split_input(input);
  std::optional<tokenizer> loaded;
  try {
    loaded.emplace(file);
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    expect(is_utf8(error.what()), "a refusal is valid UTF-8");
    return false;
  }
  std::vector<token_id> ids;
  try {
    ids = loaded->encode(text, true);
  } catch (const invalid_input& error) {
    expect(!is_utf8(text) || std::string_view(error.what()).find("gave up") != text.npos,
           "only a pattern that runs away fails on valid text");
    return true;
  }
  expect(is_utf8(text), "text that is not UTF-8 is refused");
  for (const token_id id : ids)
    expect(id >= 0 && std::cmp_less(id, loaded->size()) &&
               loaded->bytes(id).size() <= loaded->longest_token_bytes(),
           "a token is in the vocabulary, and no longer than the longest");
  check_round_trip(text);
  return true;
}

} // namespace

const target tokenizer_target{seeds, run};

} // namespace troupe::fuzz
