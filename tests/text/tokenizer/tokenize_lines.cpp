// Troupe's side of tests/reference/compare_*tokenizers.py and tests/bench/tokenizing.py.

#include "base/files.hpp"
#include "base/units.hpp"
#include "model/formats/gguf/gguf_file.hpp"
#include "model/formats/gguf/gguf_tokenizer.hpp"
#include "text/tokenizer/tokenizer.hpp"

#include <boost/json/parse.hpp>
#include <fmt/format.h>

#include <iostream>

namespace {

using namespace troupe;
using std::chrono::steady_clock;

std::string decode_to_hex(const tokenizer& vocabulary, const std::vector<token_id>& ids) {
  std::string text;
  for (const auto id : ids)
    text += vocabulary.bytes(id);
  if (vocabulary.strips_leading_space() && text.starts_with(' '))
    text.erase(0, 1);
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

/// Prints the time to load and a GGUF file's stop tokens, then answers each JSON string on the
/// standard input with one line.
void answer_lines(const std::filesystem::path& file) {
  auto start = steady_clock::now();
  const gguf_tokenizer read = file.extension() == ".gguf"
                                  ? read_gguf_tokenizer(read_gguf_file(file).metadata)
                                  : gguf_tokenizer{.json = read_file(file)};
  const tokenizer vocabulary(read.json);
  fmt::print(R"({{"seconds": {}, "stop_tokens": [{}]}})"
             "\n",
             to_seconds(steady_clock::now() - start), fmt::join(read.stop_tokens, ","));
  for (std::string line; std::getline(std::cin, line);) {
    const auto text = boost::json::parse(line);
    start = steady_clock::now();
    const auto ids = vocabulary.encode(text.as_string(), true);
    const auto seconds = to_seconds(steady_clock::now() - start);
    fmt::print(R"({{"ids": [{}], "hex": "{}", "seconds": {}}})"
               "\n",
               fmt::join(ids, ","), decode_to_hex(vocabulary, ids), seconds);
  }
}

} // namespace

int main(int argc, char** argv) try {
  if (argc != 2)
    throw std::runtime_error("usage: tokenize_lines TOKENIZER_JSON_OR_GGUF < JSON_STRINGS");
  std::ios::sync_with_stdio(false);
  answer_lines(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
