#include "base/files.hpp"
#include "model/formats/gguf/gguf_file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace troupe;
using namespace troupe::test;

namespace {

gguf_file parse(const std::string& bytes) {
  const scratch_folder folder;
  return read_gguf_file(folder.write("m.gguf", bytes));
}

template <class... Numbers>
std::string raw(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string text(const std::string& content) {
  return raw(std::uint64_t{content.size()}) + content;
}

std::string header(std::uint64_t tensors, std::uint64_t keys, std::uint32_t version = 3) {
  return "GGUF" + raw(version, tensors, keys);
}

} // namespace

TEST_CASE("a header that llama.cpp's converter wrote is read") {
  const auto path = data_folder() / "gguf/llama.gguf";
  const gguf_file file = read_gguf_file(path);
  CHECK(file.metadata.required_text("general.architecture") == "llama");
  CHECK(file.metadata.count("llama.block_count") == 3);
  CHECK(file.metadata.real("llama.attention.layer_norm_rms_epsilon") == 1e-5F);
  const std::uint32_t eos = file.metadata.count("tokenizer.ggml.eos_token_id");
  CHECK(file.metadata.texts("tokenizer.ggml.tokens").at(eos) == "<|im_end|>");
  CHECK(file.metadata.length("tokenizer.ggml.token_type") == 333);
  REQUIRE(file.tensors.size() == 29);
  const gguf_tensor& table = file.tensors.front();
  CHECK(table.name == "token_embd.weight");
  CHECK(table.shape == std::vector<std::size_t>{333, 48});
  const std::string values = read_file(path).substr(table.offset, 2 * table.elements);
  CHECK(read_file(data_folder() / "models/llama/model.safetensors").find(values) !=
        std::string::npos);
}

TEST_CASE("numbers of every width are read, in versions 2 and 3") {
  const gguf_metadata keys =
      parse(header(0, 11, GENERATE(2, 3)) + text("a") + raw(0, std::uint8_t{200}) + text("b") +
            raw(1, std::int8_t{-2}) + text("c") + raw(2, std::uint16_t{60'000}) + text("d") +
            raw(3, std::int16_t{-300}) + text("e") + raw(4, 4'000'000'000U) + text("f") +
            raw(5, -70'000) + text("g") + raw(10, 1UL << 40) + text("h") + raw(11, -(1L << 40)) +
            text("i") + raw(12, 0.1) + text("j") + raw(7, true) + text("k") +
            raw(9, 3, 2UL, std::int16_t{-1}, std::int16_t{5}))
          .metadata;
  std::vector<std::int64_t> wholes;
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h"})
    wholes.push_back(keys.whole(key, INT64_MIN, INT64_MAX).value_or(0));
  CHECK(wholes == std::vector<std::int64_t>{200, -2, 60'000, -300, 4'000'000'000, -70'000, 1L << 40,
                                            -(1L << 40)});
  CHECK(keys.real("i") == 0.1);
  CHECK(keys.flag("j") == true);
  CHECK(keys.integers("k") == std::vector<std::int64_t>{-1, 5});
  CHECK(keys.floats("k") == std::vector<float>{-1, 5});
}

TEST_CASE("a key that is missing or mistyped is named, with its file") {
  const gguf_metadata keys =
      parse(header(0, 4) + text("word") + raw(8) + text("x") + text("nan") + raw(6, NAN) +
            text("list") + raw(9, 6, 1UL, 1.5F) + text("huge") + raw(9, 10, 1UL, UINT64_MAX))
          .metadata;
  CHECK_THROWS_WITH(keys.count("absent"), mentions("m.gguf: absent is missing"));
  CHECK_THROWS_WITH(keys.count("word"), mentions("word (\"x\") must be a number"));
  CHECK_THROWS_WITH(keys.real("nan", 1, 0, 2), mentions("nan (\"nan\") must be a number"));
  CHECK_THROWS_WITH(keys.real("list"), mentions("must be a number"));
  CHECK_THROWS_WITH(keys.texts("word"), mentions("must be an array"));
  CHECK_THROWS_WITH(keys.texts("list"), mentions("must hold strings"));
  CHECK_THROWS_WITH(keys.integers("list"), mentions("must hold whole numbers"));
  CHECK_THROWS_WITH(keys.integers("huge"), mentions("too large"));
}

TEST_CASE("tensors start at the alignment that the file gives") {
  const std::string tensor = text("t") + raw(1, 8UL, 0, 256UL);
  CHECK(parse(header(1, 0) + tensor).tensors.at(0).offset == 64 + 256);
  CHECK(
      parse(header(1, 1) + text("general.alignment") + raw(4, 256) + tensor).tensors.at(0).offset ==
      256 + 256);
}

TEST_CASE("a file that is not a sound GGUF file gets a message with the cause") {
  const std::string flag = text("k") + raw(7, true);
  const std::string tensor = text("t") + raw(1, 8UL, 0, 0UL);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is cut off"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\n<!doctype html>", "is a web page"},
      {"tjgg" + raw(3), "the GGML format that came before GGUF"},
      {"PK\3\4", "is not a GGUF file"},
      {header(0, 0, 1), "version 1 of GGUF; versions 2 and 3"},
      {header(0, 0, 4), "version 4 of GGUF"},
      {header(0, 0, 3 << 24), "big-endian"},
      {header(1UL << 60, 0), "tensors, and the limit is 65536"},
      {header(0, 1UL << 60), "keys, and the limit is 65536"},
      {header(0, 1) + raw(UINT64_MAX), "bytes in a name, and the limit"},
      {header(0, 1) + text("a\nb") + raw(7, true), "is not text"},
      {header(0, 1) + text("k") + raw(8, UINT64_MAX), "longer than the limit"},
      {header(0, 1) + text("k") + raw(8, 90'000'000UL), "is cut off"},
      {header(0, 1) + text("k") + raw(9, 10, 1UL << 61), "elements in k, and the limit"},
      {header(0, 1) + text("k") + raw(9, 9, 1UL), "array of arrays in k"},
      {header(0, 1) + text("k") + raw(13), "k has a value of the unknown type 13"},
      {header(0, 2) + flag + flag, "the key k twice"},
      {header(0, 1) + text("general.alignment") + raw(4, 48), "must be a power of two"},
      {header(0, 1) + text("general.alignment") + raw(4, 0), "general.alignment (0)"},
      {header(2, 0) + tensor + tensor, "the tensor t twice"},
      {header(1, 0) + text("t") + raw(5), "5 dimensions in t"},
      {header(1, 0) + text("t") + raw(2, 1UL << 32, 1UL << 32, 0, 0UL), "impossibly large"},
      {header(1, 0) + text("t") + raw(1, 0UL, 0, 0UL), "is empty"},
      {header(1, 0) + text("t") + raw(1, 8UL, 0, 4UL), "cannot lie at offset 4"},
      {header(1, 0) + text("t") + raw(1, 8UL, 0, -32L), "cannot lie at offset"},
  };
  for (const auto& [bytes, cause] : cases)
    CHECK_THROWS_WITH(parse(bytes), mentions("m.gguf") && mentions(cause));
}
