// No operation chooses experts yet, so this calls the kernel itself, on the stand-in.

#include "gpu/cuda/resources.hpp"
#include "gpu/random_weights.hpp"
#include "gpu/weight_blocks.hpp"
#include "tests/support/catch.hpp"

#include <numeric>

using namespace troupe::gpu;

TEST_CASE("a graph's product follows a list of experts that changes on the GPU") {
  constexpr unsigned experts = 3;
  constexpr unsigned inputs = 256;
  constexpr unsigned outputs = 160;
  const unsigned most_rows = GENERATE(5U, 40U);
  const std::size_t rows = most_rows + 4;
  std::mt19937 random(1);
  const auto bytes =
      random_weights(tensor_type::q4_k, std::size_t{experts} * outputs * inputs, 1, random);
  const host_tensor stack{tensor_type::q4_k, std::size_t{experts} * outputs, inputs, bytes.data()};
  const auto input_bytes = random_weights(tensor_type::bf16, rows * inputs, 1, random);
  const std::vector<float> weights = to_floats(stack);
  const std::vector<float> values =
      to_floats({tensor_type::bf16, rows, inputs, input_bytes.data()});

  cuda::device gpu(0);
  const cuda::packed_table packed(gpu, {&stack, 1});
  const cuda::table in(gpu, rows, inputs, tensor_type::bf16, "a test");
  const cuda::table out(gpu, rows, outputs, tensor_type::f32, "a test");
  using expert_list = std::array<cuda::expert_rows, 3>;
  const cuda::device_memory list = gpu.allocate(sizeof(expert_list), "a test");
  gpu.upload(in.memory.get(), input_bytes.data(), input_bytes.size());
  const cuda::graph product = gpu.capture([&] {
    gpu.check(cuda::queue_packed_product(
                  gpu.stream(), {.in = in.view(),
                                 .weights = packed.view(),
                                 .out = out.floats(),
                                 .rows = most_rows,
                                 .inputs = inputs,
                                 .outputs = outputs,
                                 .experts = static_cast<const cuda::expert_rows*>(list.get()),
                                 .expert_entries = std::tuple_size_v<expert_list>}),
              "multiplying");
  });

  // A row that no entry names keeps what it had.
  std::vector<float> expected(rows * outputs);
  for (const expert_list& entries :
       {expert_list{{{2, 0, most_rows}, {0, most_rows, 1}, {1, most_rows + 1, 2}}},
        expert_list{{{0, 3, 2}, {}, {1, 0, 1}}}}) {
    for (const auto& [expert, first_row, count] : entries)
      for (std::size_t row = first_row; row < first_row + count; ++row)
        for (std::size_t output = 0; output < outputs; ++output)
          expected[row * outputs + output] =
              std::inner_product(&values[row * inputs], values.data() + (row + 1) * inputs,
                                 &weights[(output + std::size_t{expert} * outputs) * inputs], 0.0F);
    gpu.upload(list.get(), entries.data(), sizeof entries);
    gpu.check(cudaGraphLaunch(product.get(), gpu.stream()), "launching a graph");
    std::vector<float> actual(expected.size());
    gpu.download(actual.data(), out.memory.get(), std::span(actual).size_bytes());
    CHECK_THAT(actual, Catch::Matchers::Approx(expected).margin(1e-4F));
  }
}
