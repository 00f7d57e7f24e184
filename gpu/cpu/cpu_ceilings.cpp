#include "gpu/cpu/cpu_ceilings.hpp"

#include "gpu/cpu/kernels.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/cpu_ceilings.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {

/// Returns the number of operations done, and leaves their result where it must be computed.
template <auto AddProduct, std::size_t ProductsInLane>
double multiply_add_with(std::size_t rounds, volatile float& sink) {
  // Enough chains to hide the latency of two units, and few enough for 16 registers.
  constexpr std::size_t chains = 12;
  const vector factor = hn::Set(tag, sink);
  vector sums[chains];
#pragma GCC unroll 12
  for (vector& sum : sums)
    sum = hn::Set(tag, sink); // Read again, since equal sums would be computed once.
  for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (vector& sum : sums)
      AddProduct(factor, factor, sum);
  }
#pragma GCC unroll 12
  for (const vector& sum : sums)
    sink = hn::GetLane(hn::SumOfLanes(tag, sum));
  return static_cast<double>(2 * ProductsInLane * chains * lanes * rounds);
}

double multiply_add(std::size_t rounds, volatile float& sink) {
#if TROUPE_AVX512
  if (cpu::has_fast_bf16())
    return multiply_add_with<add_pair_products, 2>(rounds, sink);
#endif
  return multiply_add_with<add_product, 1>(rounds, sink);
}

/// Reads `count` values as several runs side by side, a cache line at a time.
float read_all(const float* values, std::size_t count, std::size_t runs, bool prefetch) {
  constexpr std::size_t line = 16;
  constexpr std::size_t prefetch_distance = 16 * line;
  const std::size_t length = count / runs;
  auto seen = hn::Zero(tag);
  for (std::size_t offset = 0; offset < length; offset += line) {
    for (std::size_t at = offset; at < count; at += length) {
      if (prefetch)
        __builtin_prefetch(values + at + prefetch_distance);
      auto in_line = hn::Load(tag, values + at);
      for (std::size_t lane = lanes; lane < line; lane += lanes)
        in_line = hn::Or(in_line, hn::Load(tag, values + at + lane));
      seen = hn::Or(seen, in_line);
    }
  }
  return hn::GetLane(hn::SumOfLanes(tag, seen));
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_all);

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// The median, over several passes, of the work that `pass` returns over the seconds that it takes.
template <class Pass>
double median_rate(int passes, const Pass& pass) {
  std::vector<double> rates;
  for (int i = 0; i < passes; ++i) {
    const auto start = std::chrono::steady_clock::now();
    const double work = pass();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    rates.push_back(work / time.count());
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double operations_per_second(thread_team& team) {
  return median_rate(21, [&team] {
    std::atomic<double> operations = 0;
    team.for_each(64 * team.size(), [&](std::size_t) {
      volatile float sink = 0.5F;
      operations += HWY_DYNAMIC_DISPATCH(multiply_add)(200'000, sink);
    });
    return operations.load();
  });
}

/// CPUs differ in the pattern of reads that suits them, so the best of several counts.
double bytes_per_second(thread_team& team, std::byte* start, std::size_t pages) {
  team.for_each(pages,
                [=](std::size_t page) { std::memset(start + page * huge_page, 1, huge_page); });

  double best = 0;
  for (const std::size_t runs : {1, 2, 4, 8}) {
    for (const bool prefetch : {false, true}) {
      const auto pass = [&] {
        team.for_each(pages, [&](std::size_t page) {
          const auto* values = reinterpret_cast<const float*>(start + page * huge_page);
          [[maybe_unused]] const volatile float sink =
              HWY_DYNAMIC_DISPATCH(read_all)(values, huge_page / sizeof(float), runs, prefetch);
        });
        return static_cast<double>(pages * huge_page);
      };
      best = std::max(best, median_rate(7, pass));
    }
  }
  return best;
}

} // namespace

ceilings measure_ceilings(unsigned threads, std::size_t bytes) {
  const std::size_t pages = (bytes + huge_page - 1) / huge_page;
  const memory block = map_memory(pages * huge_page, page_size::huge);
  thread_team team(threads);
  return {bytes_per_second(team, block.get(), pages), operations_per_second(team)};
}

} // namespace troupe::gpu::cpu
#endif
