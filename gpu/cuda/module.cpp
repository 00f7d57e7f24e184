#include "gpu/cuda/module.hpp"

#include "base/units.hpp"
#include "gpu/cuda/cuda_backend.hpp"
#include "gpu/cuda/resources.hpp"
#include "gpu/elements.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <string_view>

namespace troupe::gpu::cuda {
namespace {

/// The median of several timings, of which the first also warms up.
double seconds_for(device& gpu, const std::function<void()>& queue_work) {
  constexpr int repeats = 4;
  std::array<double, 5> timings{};
  for (double& seconds : timings) {
    gpu.wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i)
      queue_work();
    gpu.wait();
    seconds = to_seconds(std::chrono::steady_clock::now() - start) / repeats;
  }
  std::ranges::sort(timings);
  return timings[timings.size() / 2];
}

double memory_rate(device& gpu) {
  const std::size_t bytes = std::min<std::uint64_t>(gpu.free_bytes() / 8, std::uint64_t{1} << 31);
  const device_memory from = gpu.allocate(bytes, "a measurement");
  const device_memory to = gpu.allocate(bytes, "a measurement");
  return 2 * static_cast<double>(bytes) / seconds_for(gpu, [&] {
           gpu.check(
               cudaMemcpyAsync(to.get(), from.get(), bytes, cudaMemcpyDeviceToDevice, gpu.stream()),
               "copying");
         });
}

double arithmetic_rate(device& gpu) {
  const std::size_t side = std::size_t{64} * std::min(gpu.properties().multiProcessorCount, 128);
  // Zeros would draw less power, and so run faster than a model does.
  std::vector<bf16> values(side * side);
  std::minstd_rand random;
  std::uniform_real_distribution<float> spread(-1, 1);
  std::ranges::generate(values, [&] { return float_to_bf16(spread(random)); });
  const table in(gpu, side, side, tensor_type::bf16, "a measurement");
  const table out(gpu, side, side, tensor_type::f32, "a measurement");
  gpu.upload(in.memory.get(), values.data(), values.size() * sizeof(bf16));
  const product_operand operand{in.view(), side, side};
  return 2 * static_cast<double>(side * side * side) /
         seconds_for(gpu, [&] { gpu.multiply(operand, operand, out.floats(), false); });
}

ceilings measure_ceilings(int index) {
  device gpu(index);
  return {memory_rate(gpu), arithmetic_rate(gpu)};
}

} // namespace
} // namespace troupe::gpu::cuda

const troupe::gpu::cuda_module* troupe_cuda_module(const char* abi) {
  namespace cuda = troupe::gpu::cuda;
  static constexpr troupe::gpu::cuda_module functions{cuda::count_devices, cuda::make_backend,
                                                      cuda::measure_ceilings};
  return std::string_view(abi) == TROUPE_CUDA_ABI ? &functions : nullptr;
}
