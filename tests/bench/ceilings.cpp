// Measures what bounds a model's speed on this CPU: how fast memory is read, and how fast f32
// values are multiplied and added. Usage: ceilings THREADS [BYTES]

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/ceilings.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> floats;

// Sums are parameters, since vectors of unknown length cannot go in an array.
template <class... Vectors>
HWY_INLINE float multiply_add_each(std::size_t rounds, float seed, Vectors... sums) {
  const auto factor = hn::Set(floats, seed);
  ((sums = hn::Set(floats, seed *= 2)), ...); // Equal sums would be computed once.
  for (std::size_t round = 0; round < rounds; ++round)
    ((sums = hn::MulAdd(sums, factor, factor)), ...);
  return (hn::GetLane(hn::SumOfLanes(floats, sums)) + ...);
}

/// Returns the number of operations done, and leaves their result where it must be computed.
double multiply_add(std::size_t rounds, volatile float& sink) {
  // Enough chains to hide the latency of two FMA units, and few enough for 16 registers.
  constexpr double chains = 12;
  const auto z = hn::Zero(floats);
  sink = multiply_add_each(rounds, sink, z, z, z, z, z, z, z, z, z, z, z, z);
  return 2 * chains * static_cast<double>(rounds * hn::Lanes(floats));
}

/// Reads `count` values as several runs side by side, a cache line at a time.
float read_all(const float* values, std::size_t count, std::size_t runs, bool prefetch) {
  constexpr std::size_t line = 16;
  constexpr std::size_t prefetch_distance = 16 * line;
  const std::size_t lanes = hn::Lanes(floats);
  const std::size_t length = count / runs;
  const std::size_t step = std::max(line, lanes);
  auto seen = hn::Zero(floats);
  for (std::size_t offset = 0; offset < length; offset += step) {
    for (std::size_t at = offset; at < count; at += length) {
      if (prefetch)
        __builtin_prefetch(values + at + prefetch_distance);
      auto in_line = hn::Load(floats, values + at);
      for (std::size_t lane = lanes; lane < line; lane += lanes)
        in_line = hn::Or(in_line, hn::Load(floats, values + at + lane));
      seen = hn::Or(seen, in_line);
    }
  }
  return hn::GetLane(hn::SumOfLanes(floats, seen));
}

const char* target_name() {
  return hwy::TargetName(HWY_TARGET);
}

} // namespace troupe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_all);
HWY_EXPORT(target_name);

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

double operations_per_second(int threads) {
  return median_rate(21, [threads] {
    double operations = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(+ : operations)
    for (int task = 0; task < 64 * threads; ++task) {
      volatile float sink = 0.5F;
      operations += HWY_DYNAMIC_DISPATCH(multiply_add)(200'000, sink);
    }
    return operations;
  });
}

/// CPUs differ in the pattern of reads that suits them, so the best of several counts.
double bytes_per_second(int threads, char* memory, std::size_t pages) {
#pragma omp parallel for num_threads(threads)
  for (std::size_t page = 0; page < pages; ++page)
    std::memset(memory + page * huge_page, 1, huge_page);

  double best = 0;
  for (const std::size_t runs : {1, 2, 4, 8}) {
    for (const bool prefetch : {false, true}) {
      const auto pass = [&] {
#pragma omp parallel for num_threads(threads) schedule(dynamic)
        for (std::size_t page = 0; page < pages; ++page) {
          const auto* values = reinterpret_cast<const float*>(memory + page * huge_page);
          [[maybe_unused]] const volatile float sink =
              HWY_DYNAMIC_DISPATCH(read_all)(values, huge_page / sizeof(float), runs, prefetch);
        }
        return static_cast<double>(pages * huge_page);
      };
      best = std::max(best, median_rate(7, pass));
    }
  }
  return best;
}

int run(int threads, std::size_t bytes) {
  const std::size_t pages = (bytes + huge_page - 1) / huge_page;
  // One page more is there for the last prefetches.
  auto* memory = static_cast<char*>(std::aligned_alloc(huge_page, (pages + 1) * huge_page));
  if (memory == nullptr) {
    std::perror("ceilings");
    return 1;
  }
  madvise(memory, pages * huge_page, MADV_HUGEPAGE);
  const double read = bytes_per_second(threads, memory, pages);
  std::free(memory);
  std::printf(R"({"target": "%s", "threads": %d, "bytes_per_s": %.0f, "operations_per_s": %.0f})"
              "\n",
              HWY_DYNAMIC_DISPATCH(target_name)(), threads, read, operations_per_second(threads));
  return 0;
}

} // namespace
} // namespace troupe

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 0;
  const long long bytes = argc > 2 ? std::atoll(argv[2]) : 1LL << 30;
  if (argc > 3 || threads < 1 || threads > 4096 || bytes < 1) {
    std::fputs("Usage: ceilings THREADS [BYTES]\n", stderr);
    return 2;
  }
  return troupe::run(threads, static_cast<std::size_t>(bytes));
}
#endif
