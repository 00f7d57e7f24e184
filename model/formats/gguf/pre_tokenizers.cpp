#include "model/formats/gguf/pre_tokenizers.hpp"

#include "model/formats/gguf/gguf_file.hpp"

#include <algorithm>

namespace troupe {
namespace {

struct row {
  std::vector<std::string_view> names;
  pre_tokenizer_rules rules;
};

std::vector<row> make_table() {
  using text = std::string;
  const text contraction = "'(?:[sdmtSDMT]|[rvRV][eE]|[lL][lL])";
  const text lead = R"([^\r\n\p{L}\p{N}]?)";
  const text word = lead + R"(\p{L}+)";
  const text digit = R"(\p{N})";
  const text three_digits = R"(\p{N}{1,3})";
  const text symbols = R"( ?[^\s\p{L}\p{N}]+)";
  const text spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

  const text gpt2 = R"('(?:[sdmt]|[rv]e|ll)| ?\p{L}+| ?\p{N}+|)" + symbols + R"(|\s+(?!\S)|\s+)";
  const auto gpt4_with = [&](const text& number) {
    return contraction + "|" + word + "|" + number + "|" + symbols + R"([\r\n]*|)" + spaces;
  };
  const text qwen35 =
      contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)" + spaces;
  // These part words where the case changes.
  const auto gpt4o_with = [&](const text& ending, const text& number) {
    const text upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const text lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + "|" + number + "|" + symbols + R"([\r\n/]*|)" + spaces;
  };
  const text gpt4o = gpt4o_with("(?:" + contraction + ")?", three_digits);
  const text bloom = R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+)";

  const text line_end = R"([\r\n])";
  const text deepseek_scripts = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  // The letters that had a case when the vocabulary was made.
  const text deepseek_letters =
      R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
      R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386})"
      R"(\x{388}-\x{38A}\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F})"
      R"(\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA})"
      R"(\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15})"
      R"(\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B})"
      R"(\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4})"
      R"(\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4})"
      R"(\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124})"
      R"(\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F})"
      R"(\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4})"
      R"(\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F})"
      R"(\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17})"
      R"(\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3})"
      R"(\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF})"
      R"(\x{1E900}-\x{1E943}]+)";
  const text deepseek_marks =
      R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
  const text deepseek3 =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" +
      spaces;

  return {
      {{"gpt-2", "a.x-4.0", "exaone4", "gigachat", "granite-docling", "jais", "mellum", "mpt",
        "olmo", "phi-2", "trillion"},
       {{gpt2}}},
      {{"smollm", "codeshell", "command-r", "exaone", "mellum2", "minerva-7b", "refact",
        "starcoder"},
       {{digit, gpt2}}},
      {{"qwen2", "bailingmoe", "bailingmoe2", "deepseek-r1-qwen", "domyn-edge", "f2llmv2", "grok-2",
        "hunyuan", "kormo", "llada-moe", "megrez", "solar-open", "stablelm2"},
       {{gpt4_with(digit)}}},
      {{"qwen35"}, {{qwen35}}},
      {{"llama-bpe", "falcon-h1", "falcon3", "jina-v5-nano", "lfm2", "llama-v3", "llama3",
        "midm-2.0"},
       {.patterns = {gpt4_with(three_digits)}, .ignores_merges = true, .adds_bos = true}},
      {{"glm4", "glm5"}, {.patterns = {gpt4_with(three_digits)}, .ignores_merges = true}},
      {{"dbrx", "chatglm-bpe", "smaug-bpe"}, {{gpt4_with(three_digits)}}},
      {{"minicpm5"}, {.patterns = {three_digits, gpt4_with(R"(\p{N}+)")}, .ignores_merges = true}},
      {{"gpt-4o", "kanana2", "llama4", "minimax-m2", "talkie"}, {{gpt4o}}},
      {{"tekken", "pixtral"},
       {.patterns = {gpt4o_with("", digit)}, .ignores_merges = true, .adds_bos = true}},
      {{"seed-coder"}, {{contraction + "|" + word + R"(|\p{N}| ?[^\s\p{L}\p{N}]+|)" + spaces}}},
      {{"bloom", "gpt3-finnish", "poro-chat"}, {{bloom}}},
      {{"viking"}, {{bloom, digit}}},
      {{"falcon"}, {{R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}}},
      {{"default"}, {{R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}}},
      {{"deepseek-coder"}, {{line_end, R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, digit}}},
      {{"deepseek-llm"},
       {{line_end, deepseek_letters, deepseek_marks, R"(\s+$)", deepseek_scripts, R"(\p{N}+)"}}},
      {{"deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"},
       {{three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", deepseek3}}},
  };
}

} // namespace

const pre_tokenizer_rules& read_pre_tokenizer(const gguf_metadata& metadata) {
  static const std::vector<row> table = make_table();
  constexpr std::string_view key = "tokenizer.ggml.pre";
  const std::string name = metadata.text(key, "");
  if (name.empty())
    metadata.refuse_object("has no tokenizer.ggml.pre, so nothing says how the model splits text "
                           "into words. Files from before May 2024 lack it; get a newer one");
  for (const row& each : table)
    if (std::ranges::count(each.names, name) > 0)
      return each.rules;
  metadata.refuse(key, "is not a pre-tokenizer that Troupe knows");
}

} // namespace troupe
