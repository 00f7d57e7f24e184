#pragma once

#include "gpu/self_test.hpp"
#include "tests/support/catch.hpp"

namespace troupe::test {

/// What every back end must get right: odd sizes, each element type, and each form of attention.
inline void check_backend(gpu::backend& device, float tolerance) {
  using gpu::element_type;
  std::vector<gpu::comparison> cases{
      {},
      {.type = element_type::f16, .inputs = 33, .outputs = 17, .head_size = 10},
      {.type = element_type::f32, .inputs = 7, .outputs = 2, .head_size = 2, .head_norms = false},
      {.inputs = 129, .query_heads = 7, .kv_heads = 1, .head_size = 24, .window = 9},
      {.query_heads = 3, .kv_heads = 3, .head_size = 80, .window = 16, .sequences = {{31, 35}}},
      {.query_heads = 4, .kv_heads = 1, .head_size = 128, .sequences = {{70, 1}, {15, 1}}},
      {.head_size = 16, .window = 20, .sequences = {{50, 1}, {0, 1}, {19, 1}}},
  };
  for (const std::uint32_t rows : {1, 2, 4, 5, 6, 7})
    cases.push_back({.inputs = 19, .outputs = 101, .head_size = 8, .sequences = {{3, rows}}});
  for (std::uint32_t index = 0; index < cases.size(); ++index) {
    INFO("case " << index);
    cases[index].seed = index;
    cases[index].tolerance = tolerance;
    CHECK_NOTHROW(gpu::compare_operations(device, cases[index]));
  }
  for (const std::uint32_t vocabulary : {2, 33, 1001, 5000}) {
    INFO("vocabulary " << vocabulary);
    CHECK_NOTHROW(gpu::compare_sampling(device, vocabulary, vocabulary));
  }
}

} // namespace troupe::test
