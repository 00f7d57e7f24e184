// Values at the sizes of a real model, where products and attention take other paths than they do
// for small ones. TROUPE_TEST_SHAPE names the folder of the model's config.json.

#include "base/files.hpp"
#include "gpu/cpu/cpu_backend.hpp"
#include "gpu/random_weights.hpp"
#include "gpu/self_test.hpp"
#include "gpu/tensor_formats.hpp"
#include "tests/gpu/cuda/fixtures.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::gpu;

namespace {

std::uint32_t shape(const char* key) {
  const char* folder = std::getenv("TROUPE_TEST_SHAPE");
  return read_json_file(std::filesystem::path(folder != nullptr ? folder : TROUPE_DEFAULT_SHAPE) /
                        "config.json")
      .at(key)
      .to_number<std::uint32_t>();
}

/// Makes up weights quickly, by repeating a prime number of blocks, so that rows still differ.
std::vector<std::byte> repeated_weights(tensor_type type, std::size_t count) {
  const tensor_format& format = format_of(type);
  std::mt19937 random(1);
  const auto pattern = random_weights(type, std::size_t{10'007} * format.block, 0.05F, random);
  std::vector<std::byte> bytes(format.bytes(count));
  for (std::size_t done = 0; done < bytes.size(); done += pattern.size())
    std::copy_n(pattern.data(), std::min(pattern.size(), bytes.size() - done), &bytes[done]);
  return bytes;
}

/// A feed-forward block's two products, each from given inputs. The numbers of rows are those that
/// take different paths through the product with packed weights.
std::vector<std::vector<float>> products_on(backend& device, tensor_type type) {
  constexpr std::uint32_t most_rows = 64;
  const bool as_int8 = type == tensor_type::int8;
  const tensor_type stored = as_int8 ? tensor_type::bf16 : type;
  const std::size_t block = format_of(stored).block;
  const std::size_t width = (shape("hidden_size") + block - 1) / block * block;
  const std::size_t inner = (shape("intermediate_size") + block - 1) / block * block;
  const auto weights = repeated_weights(stored, width * inner + block);
  const auto gated = device.load_gated_matrix(
      {stored, inner, width, weights.data(), as_int8},
      {stored, inner, width, &weights[format_of(stored).block_bytes], as_int8});
  const host_tensor down_values{stored, width, inner, weights.data(), as_int8};
  const auto down = device.load_matrix({&down_values, 1});
  const auto make = [&](std::size_t columns) {
    auto made = device.allocate_buffer(most_rows, columns, buffer_use::general);
    device.write(*made, 0, test::random_floats(most_rows * columns, 2));
    return made;
  };
  const auto narrow_in = make(width);
  const auto wide_in = make(inner);
  const auto narrow_out = make(width);
  const auto wide_out = make(inner);
  const auto both =
      device.prepare({gated_linear{narrow_in.get(), gated.get(), wide_out.get()},
                      linear{wide_in.get(), down.get(), nullptr, true, narrow_out.get()}},
                     {.rows = most_rows});
  std::vector<std::vector<float>> results;
  for (const std::uint32_t rows : {1U, 32U, 33U, most_rows}) {
    // A graph may run more rows than it is asked to, and the second product adds to its output.
    device.write(*narrow_out, 0, test::random_floats(most_rows * width, 3));
    both->run({.rows = rows});
    device.read(*wide_out, 0, results.emplace_back(rows * inner));
    device.read(*narrow_out, 0, results.emplace_back(rows * width));
  }
  return results;
}

// The reference would take minutes. The CPU's back end is checked against it.
void check_products(tensor_type type) {
  const auto expected = products_on(*make_cpu_backend(0, cpu_products::f32), type);
  const auto actual = products_on(*make_cuda_backend(0), type);
  for (std::size_t product = 0; product < expected.size(); ++product) {
    const auto [lowest, highest] = std::ranges::minmax(expected[product]);
    const float allowed = 0.02F * std::max(-lowest, highest);
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < expected[product].size(); ++i)
      wrong += std::abs(actual[product][i] - expected[product][i]) <= allowed ? 0 : 1;
    CAPTURE(format_of(type).name, product);
    CHECK(wrong == 0);
  }
}

constexpr std::array common_types{tensor_type::bf16, tensor_type::q4_k, tensor_type::q6_k};

} // namespace

TEST_CASE("products of a model's size agree with the CPU's, in bf16 and Q4_K_M",
          "[shape][profile]") {
  for (const tensor_type type : common_types)
    check_products(type);
}

TEST_CASE("products of a model's size agree with the CPU's, in every other format", "[shape]") {
  for (const tensor_type type : tensor_types)
    if (!is_float(type) && std::ranges::count(common_types, type) == 0)
      check_products(type);
}

TEST_CASE("64 decodes with a model's heads agree with the reference", "[shape][profile]") {
  comparison sizes{.query_heads = shape("num_attention_heads"),
                   .kv_heads = shape("num_key_value_heads"),
                   .head_size = shape("hidden_size") / shape("num_attention_heads"),
                   .tolerance = 0.02F};
  sizes.sequences = {{4 * sizes.head_size, 1}};
  for (std::uint32_t sequence = 1; sequence < 64; ++sequence)
    sizes.sequences.emplace_back(sequence * 37 % (sizes.head_size + 3), 1);
  CHECK_NOTHROW(compare_operations(*make_cuda_backend(0), sizes));
}
