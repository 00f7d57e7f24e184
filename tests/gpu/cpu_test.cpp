#include "gpu/cpu/cpu_backend.hpp"
#include "gpu/cpu/host_limits.hpp"
#include "gpu/cpu/thread_team.hpp"
#include "gpu/elements.hpp"
#include "gpu/reference/reference_backend.hpp"
#include "tests/gpu/backend_cases.hpp"
#include "tests/support/scratch_folder.hpp"

#include <hwy/highway.h>

using namespace troupe;

TEST_CASE("each vector target that this CPU runs agrees with the reference") {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const unsigned threads : {1, 3}) {
      const auto device = gpu::make_cpu_backend(threads);
      INFO(device->description());
      CHECK_THAT(device->description(), mentions(hwy::TargetName(target)));
      test::check_backend(*device, 0.004F); // Keys and values are rounded to f16.
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("a batch taller than one block of rows agrees with the reference") {
  CHECK_NOTHROW(gpu::compare_operations(
      *gpu::make_cpu_backend(2),
      {.inputs = 3001, .head_size = 8, .sequences = {{0, 61}}, .tolerance = 0.004F}));
}

TEST_CASE("sampling agrees with the reference for many seeds") {
  const auto device = gpu::make_cpu_backend(1);
  for (std::uint32_t seed = 0; seed < 100; ++seed)
    CHECK_NOTHROW(gpu::compare_sampling(*device, 2 + seed * 7, seed));
}

TEST_CASE("a comparison names the operation that is off") {
  CHECK_THROWS_WITH(gpu::compare_operations(*gpu::make_cpu_backend(1), {.tolerance = 1e-5F}),
                    mentions("disagrees with the reference in attention"));
}

TEST_CASE("the reference's pages move too, under another form than the CPU's") {
  const auto reference = gpu::make_reference_backend();
  test::check_pages(*reference, {2, 3, 6}, 4);
  CHECK(reference->page_form() != gpu::make_cpu_backend(1)->page_form());
}

TEST_CASE("GELU follows the error function from end to end") {
  std::vector<float> inputs{-1e30F, 1e30F};
  for (int step = -2000; step <= 2000; ++step)
    inputs.push_back(static_cast<float>(step) / 100);
  const auto device = gpu::make_cpu_backend(1);
  const auto values = device->allocate_buffer(1, inputs.size(), gpu::buffer_use::general);
  device->write(*values, 0, inputs);
  device->prepare({gpu::gelu{values.get()}}, {1, 1, 1})->run({.rows = 1});
  std::vector<float> outputs(inputs.size());
  device->read(*values, 0, outputs);
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    worst = std::max(worst,
                     std::abs(outputs[i] - inputs[i] * std::erfc(-inputs[i] / std::sqrt(2.0)) / 2));
  CHECK(worst < 2e-6);
}

TEST_CASE("f16 is widened as IEEE 754 says") {
  CHECK(gpu::f16_to_float(0x3C00) == 1.0F);
  CHECK(gpu::f16_to_float(0xFBFF) == -65504.0F);
  CHECK(gpu::f16_to_float(0x0001) == 0x1p-24F);
  CHECK(std::isinf(gpu::f16_to_float(0x7C00)));
}

TEST_CASE("a control group's limits, and its parent's, bound threads and memory") {
  const test::scratch_folder root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  root.write("proc/self/cgroup", "0::/system/troupe\n");
  root.write("sys/fs/cgroup/system/troupe/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/system/troupe/memory.max", "max\n");
  CHECK(gpu::cpu::available_memory(root.path()) == 8000 << 10);

  root.write("sys/fs/cgroup/system/cpu.max", "150000 100000\n");
  root.write("sys/fs/cgroup/system/memory.max", "5000\n");
  root.write("sys/fs/cgroup/system/memory.stat", "anon 1000\nfile 3000\n");
  CHECK(gpu::cpu::usable_cpus(root.path()) == 1);
  CHECK(gpu::cpu::available_memory(root.path()) == 4000);
}

TEST_CASE(
    "a team with more threads than CPUs does each share once, and each phase after the last") {
  gpu::cpu::thread_team team(9);
  for (std::size_t phases = 0; phases < 60; ++phases) {
    std::vector<std::atomic<unsigned>> shares_done(phases);
    std::atomic<int> early = 0;
    team.run(phases, [&](std::size_t phase, gpu::cpu::share part) {
      early += phase > 0 && shares_done[phase - 1] != 0x1FF ? 1 : 0;
      shares_done[phase] += 1U << part.index;
    });
    REQUIRE(early == 0);
    REQUIRE(std::ranges::all_of(shares_done, [](unsigned done) { return done == 0x1FF; }));
  }
}
