#include "cli/doctor.hpp"

#include "base/units.hpp"
#include "gpu/cpu/cpu_backend.hpp"
#include "gpu/cpu/cpu_ceilings.hpp"
#include "gpu/cpu/host_limits.hpp"
#include "gpu/cuda/loader.hpp"
#include "gpu/self_test.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

namespace json = boost::json;

struct finding {
  std::string name;
  std::string description;
  std::uint64_t free_bytes = 0;
  /// Why the device failed; empty if it passed.
  std::string problem;
  gpu::ceilings rates;
};

template <class Open, class Measure>
finding examine(std::string name, Open open, Measure measure) {
  finding found{std::move(name)};
  try {
    const std::unique_ptr<gpu::backend> device = open();
    found.description = device->description();
    found.free_bytes = device->free_memory();
    gpu::self_test(*device);
    found.description = device->description(); // It now says if graphs cannot be recorded.
    found.rates = measure();
  } catch (const std::runtime_error& error) {
    found.problem = error.what();
  }
  return found;
}

void print_json(const std::vector<finding>& findings, const std::string& why_no_gpu) {
  json::array devices;
  for (const finding& found : findings) {
    json::object entry{{"name", found.name},
                       {"description", found.description},
                       {"free_bytes", found.free_bytes},
                       {"self_test", found.problem.empty() ? "passed" : "failed"}};
    if (found.problem.empty()) {
      entry["memory_bytes_per_s"] = static_cast<std::uint64_t>(found.rates.memory_bytes_per_s);
      entry["operations_per_s"] = static_cast<std::uint64_t>(found.rates.operations_per_s);
    } else {
      entry["problem"] = found.problem;
    }
    devices.push_back(std::move(entry));
  }
  json::object report{{"devices", std::move(devices)}};
  if (!why_no_gpu.empty())
    report["why_no_gpu"] = why_no_gpu;
  fmt::print("{}\n", serialize(report));
}

void print_text(const std::vector<finding>& findings, const std::string& why_no_gpu) {
  for (const finding& found : findings) {
    if (found.problem.empty())
      fmt::print(
          "{}: {}, {} free\n  self-test passed; reads {:.1f} GB/s; computes {:.0f} GFLOP/s\n",
          found.name, found.description, format_size(found.free_bytes),
          found.rates.memory_bytes_per_s / 1e9, found.rates.operations_per_s / 1e9);
    else
      fmt::print("{}: FAILED: {}\n", found.name, found.problem);
  }
  if (!why_no_gpu.empty())
    fmt::print("no GPU: {}\n", why_no_gpu);
}

} // namespace

int run_doctor(const doctor_options& options) {
  const unsigned threads = options.threads != 0 ? options.threads : gpu::cpu::usable_cpus();
  // Far more than any cache holds, where there is room.
  const std::size_t bytes = std::min<std::uint64_t>(1 << 30, gpu::cpu::available_memory() / 2);
  std::vector findings{examine(
      "cpu", [=] { return gpu::make_cpu_backend(threads, gpu::cpu_products::fastest); },
      [=] { return gpu::cpu::measure_ceilings(threads, bytes); })};
  std::string why_no_gpu;
  try {
    for (int index = 0, count = gpu::count_cuda_devices(); index < count; ++index)
      findings.push_back(examine(
          fmt::format("cuda:{}", index), [=] { return gpu::make_cuda_backend(index); },
          [=] { return gpu::measure_cuda_ceilings(index); }));
  } catch (const std::runtime_error& error) {
    why_no_gpu = error.what();
  }
  (options.json ? print_json : print_text)(findings, why_no_gpu);
  return std::ranges::all_of(findings, &std::string::empty, &finding::problem) ? 0 : 1;
}

} // namespace troupe::cli
