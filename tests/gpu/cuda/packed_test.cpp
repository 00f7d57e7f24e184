// Weights in blocks, on any CUDA module: the stand-in, or the real one on a GPU.

#include "gpu/random_weights.hpp"
#include "gpu/self_test.hpp"
#include "gpu/weight_blocks.hpp"
#include "tests/gpu/cuda/fixtures.hpp"
#include "tests/support/catch.hpp"

#include <cmath>
#include <numeric>

using namespace troupe;
using namespace troupe::gpu;

namespace {

std::vector<tensor_type> block_types() {
  std::vector<tensor_type> types;
  std::ranges::remove_copy_if(tensor_types, std::back_inserter(types), is_float);
  return types;
}

struct random_matrix {
  random_matrix(tensor_type type, std::size_t rows, std::size_t columns) {
    const bool as_int8 = type == tensor_type::int8;
    const tensor_type stored = as_int8 ? tensor_type::bf16 : type;
    std::mt19937 random(1);
    bytes = random_weights(stored, rows * columns, 1, random);
    tensor = {stored, rows, columns, bytes.data(), as_int8};
  }

  std::vector<std::byte> bytes;
  host_tensor tensor;
};

std::vector<float> result_of(backend& device, const operation& op, const buffer& out,
                             std::size_t columns, const batch& input) {
  device.prepare({op}, {.rows = input.rows})->run(input);
  std::vector<float> values(input.rows * columns);
  device.read(out, 0, values);
  return values;
}

/// Counts the values that differ by more than sums in f32 explain, for terms of about `size`.
std::size_t count_wrong(const std::vector<float>& actual, const std::vector<float>& expected,
                        float size) {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < expected.size(); ++i)
    wrong += std::abs(actual.at(i) - expected[i]) <= 1e-5F * size ? 0 : 1;
  return wrong;
}

void check_products(comparison sizes) {
  sizes.tolerance = 0.02F;
  CHECK_NOTHROW(compare_products(*make_cuda_backend(0), sizes));
}

} // namespace

TEST_CASE("a packed table gives back each of its weights", "[gpu][packed]") {
  const tensor_type type = GENERATE(from_range(block_types()));
  CAPTURE(format_of(type).name);
  constexpr std::uint32_t rows = 37;
  const std::size_t columns = type == tensor_type::int8 ? 99 : 3 * format_of(type).block;
  const random_matrix weights(type, rows, columns);
  const auto device = make_cuda_backend(0);
  const auto table = device->load_matrix({&weights.tensor, 1});
  const auto out = device->allocate_buffer(rows, columns, buffer_use::general);
  std::vector<std::int32_t> indices(rows);
  std::iota(indices.begin(), indices.end(), 0);
  CHECK(
      count_wrong(result_of(*device, embed{table.get(), out.get()}, *out, columns, {rows, indices}),
                  to_floats(weights.tensor), 0.1F) == 0);
}

// Weights that were rounded to bf16 would be off by far more than this allows.
TEST_CASE("a product rounds no packed weight", "[gpu][packed]") {
  const tensor_type type = GENERATE(from_range(block_types()));
  const std::uint32_t rows = GENERATE(7, 35);
  CAPTURE(format_of(type).name, rows);
  constexpr std::size_t outputs = 34;
  // More steps than the kernel has in flight.
  const std::size_t columns = format_of(type).block == 32 ? 480 : 512;
  const random_matrix weights(type, outputs, columns);
  std::vector<float> inputs = test::random_floats(rows * columns, 2, 8);
  for (float& value : inputs) // bf16 holds these.
    value = std::round(value);
  const std::vector<float> values = to_floats(weights.tensor);
  std::vector<float> expected;
  for (std::size_t row = 0; row < rows; ++row)
    for (std::size_t output = 0; output < outputs; ++output)
      expected.push_back(static_cast<float>(std::inner_product(&inputs[row * columns],
                                                               inputs.data() + (row + 1) * columns,
                                                               &values[output * columns], 0.0)));

  const auto device = make_cuda_backend(0);
  const auto held = device->load_matrix({&weights.tensor, 1});
  const auto in = device->allocate_buffer(rows, columns, buffer_use::general);
  const auto out = device->allocate_buffer(rows, outputs, buffer_use::general);
  device->write(*in, 0, inputs);
  const linear op{in.get(), held.get(), nullptr, false, out.get()};
  CHECK(count_wrong(result_of(*device, op, *out, outputs, {rows}), expected, 100) == 0);
}

TEST_CASE("packed weights take any number of rows", "[gpu][packed]") {
  const std::uint32_t rows = GENERATE(8, 9, 32, 33, 64, 65, 131);
  CAPTURE(rows);
  check_products({.type = tensor_type::q4_1, .inputs = 32, .outputs = 7, .sequences = {{0, rows}}});
}

TEST_CASE("packed weights take any number of outputs, and int8 any of inputs", "[gpu][packed]") {
  const std::uint32_t size = GENERATE(1, 32, 63, 129, 261);
  CAPTURE(size);
  check_products(
      {.type = tensor_type::int8, .inputs = size, .outputs = size, .sequences = {{0, 3}}});
}

TEST_CASE("long inputs are divided among blocks, evenly or not", "[gpu][packed]") {
  check_products({.type = tensor_type::int8, .inputs = 4999, .outputs = 5, .sequences = {{0, 2}}});
  // A split starts within a block of weights.
  check_products({.type = tensor_type::q5_k, .inputs = 1792, .outputs = 5, .sequences = {{0, 9}}});
}

TEST_CASE("the parts of a matrix may differ in type", "[gpu][packed]") {
  using enum tensor_type;
  const auto [type, other] = GENERATE(table<tensor_type, tensor_type>(
      {{q4_k, q6_k}, {q8_0, int8}, {iq4_nl, mxfp4}, {f16, q5_0}, {q2_k, f32}, {bf16, f32}}));
  const std::uint32_t rows = GENERATE(1, 10);
  CAPTURE(format_of(type).name, format_of(other).name, rows);
  check_products(
      {.type = type, .other_type = other, .inputs = 512, .outputs = 13, .sequences = {{0, rows}}});
}

TEST_CASE("the smallest and largest scales of MXFP4 are kept", "[gpu][packed]") {
  constexpr std::uint32_t rows = 4;
  random_matrix weights(tensor_type::mxfp4, rows, 32);
  const std::array<std::uint8_t, rows> exponents{0, 1, 2, 251};
  for (std::size_t row = 0; row < rows; ++row)
    weights.bytes[row * format_of(tensor_type::mxfp4).block_bytes] = std::byte{exponents[row]};
  const auto device = make_cuda_backend(0);
  const auto table = device->load_matrix({&weights.tensor, 1});
  const auto out = device->allocate_buffer(rows, 32, buffer_use::general);
  const std::vector<std::int32_t> indices{0, 1, 2, 3};
  CHECK(result_of(*device, embed{table.get(), out.get()}, *out, 32, {rows, indices}) ==
        to_floats(weights.tensor));
}
