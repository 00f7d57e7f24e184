#include "gpu/cpu/cpu_ceilings.hpp"

#include "gpu/cpu/kernels.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/cpu_ceilings.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/byte_products-inl.hpp"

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

/// As `multiply_add_with`, for products of bytes.
template <class Dot>
double multiply_bytes_with(std::size_t rounds, volatile float& sink) {
  constexpr std::size_t rows = 5; // More would not fit in 16 registers.
  const auto unknown = [&]()
                           HWY_ATTR { return hn::Set(integers, static_cast<std::int32_t>(sink)); };
  const int_vector weights[2] = {unknown(), unknown()};
  int_vector inputs = unknown();
  int_vector sums[rows][2];
#pragma GCC unroll 6
  for (auto& pair : sums)
    pair[0] = pair[1] = unknown();
  for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 6
    for (auto& pair : sums) {
#if TROUPE_PAIR_SUMS
      asm volatile("" : "+v"(inputs.raw)); // Equal products would be computed once.
#elif TROUPE_NEON
      asm volatile("" : "+w"(inputs.raw));
#else
      inputs = unknown();
#endif
      Dot::add(weights, inputs, pair);
    }
  }
#pragma GCC unroll 6
  for (const auto& pair : sums)
    sink = static_cast<float>(hn::GetLane(hn::Xor(pair[0], pair[1])) & 1);
  return static_cast<double>(2 * rows * 2 * sizeof(std::int32_t) * lanes * rounds);
}

double multiply_bytes(std::size_t rounds, volatile float& sink) {
#if TROUPE_DOT_INSTRUCTION
  if (direct_dot::is_supported())
    return multiply_bytes_with<direct_dot>(rounds, sink);
#endif
  return multiply_bytes_with<short_dot>(rounds, sink);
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
HWY_EXPORT(multiply_bytes);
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

double operations_per_second(thread_team& team, double (*multiply)(std::size_t, volatile float&)) {
  return median_rate(21, [&] {
    std::atomic<double> operations = 0;
    team.for_each(64 * team.size(), [&](std::size_t) {
      volatile float sink = 0.5F;
      operations += multiply(200'000, sink);
    });
    return operations.load();
  });
}

/// Memory to read, in each of the patterns that suit one CPU or another.
class read_trial {
public:
  static constexpr std::size_t patterns = 8;

  read_trial(thread_team& team, std::size_t bytes)
      : team_(team), pages_(divide_up(bytes, huge_page)),
        block_(map_memory(pages_ * huge_page, page_size::huge)) {
    team_.for_each(pages_, [this](std::size_t page) {
      std::memset(block_.get() + page * huge_page, 1, huge_page);
    });
  }

  /// Returns the bytes read.
  double pass(std::size_t pattern) {
    team_.for_each(pages_, [&](std::size_t page) {
      const auto* values = reinterpret_cast<const float*>(block_.get() + page * huge_page);
      [[maybe_unused]] const volatile float sink = HWY_DYNAMIC_DISPATCH(read_all)(
          values, huge_page / sizeof(float), std::size_t{1} << pattern / 2, pattern % 2 != 0);
    });
    return static_cast<double>(pages_ * huge_page);
  }

private:
  thread_team& team_;
  std::size_t pages_;
  memory block_;
};

} // namespace

ceilings measure_ceilings(unsigned threads, std::size_t bytes) {
  thread_team team(threads);
  read_trial trial(team, bytes);
  double best = 0;
  for (std::size_t pattern = 0; pattern < read_trial::patterns; ++pattern)
    best = std::max(best, median_rate(7, [&] { return trial.pass(pattern); }));
  return {best, operations_per_second(team, HWY_DYNAMIC_DISPATCH(multiply_add))};
}

double measure_byte_operations(unsigned threads) {
  thread_team team(threads);
  return operations_per_second(team, HWY_DYNAMIC_DISPATCH(multiply_bytes));
}

double measure_sustained_reads(unsigned threads, std::size_t bytes) {
  using clock = std::chrono::steady_clock;
  thread_team team(threads);
  read_trial trial(team, bytes);
  std::array<std::chrono::duration<double>, read_trial::patterns> times{};
  double read = 0;
  for (const auto end = clock::now() + std::chrono::seconds(2); clock::now() < end;)
    for (std::size_t pattern = 0; pattern < times.size(); ++pattern) {
      const auto start = clock::now();
      read += trial.pass(pattern) / read_trial::patterns;
      times[pattern] += clock::now() - start;
    }
  return read / std::ranges::min(times).count();
}

} // namespace troupe::gpu::cpu
#endif
