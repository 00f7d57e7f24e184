// libFuzzer's entry points, compiled once for each target.

#include "tests/fuzz/json_mutator.hpp"
#include "tests/fuzz/target.hpp"

#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

using namespace troupe::fuzz;

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t size_max);

namespace {

std::size_t runs = 0;
std::size_t accepted = 0;

/// Processor time, which unlike libFuzzer's -timeout does not depend on the machine's load.
void abort_after(int seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

std::string mutate_bytes(std::string_view bytes) {
  std::string room(bytes);
  room.resize(bytes.size() + 64);
  room.resize(LLVMFuzzerMutate(room.data(), bytes.size(), room.size()));
  return room;
}

} // namespace

/// Writes the seeds into the folder that TROUPE_FUZZ_SEEDS names.
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  if (const char* folder = std::getenv("TROUPE_FUZZ_SEEDS")) {
    int count = 0;
    for (const std::string& seed : TROUPE_FUZZ_TARGET.seeds())
      std::ofstream(std::filesystem::path(folder) / ("seed-" + std::to_string(count++))) << seed;
  }
  std::signal(SIGPROF, [](int) { std::abort(); });
  return std::atexit([] { std::fprintf(stderr, "accepted %zu of %zu inputs\n", accepted, runs); });
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  abort_after(20);
  ++runs;
  accepted += TROUPE_FUZZ_TARGET.run({data, size}) ? 1 : 0;
  abort_after(0); // Never.
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t size_max,
                                               unsigned seed) {
  return mutate({data, size}, seed, mutate_bytes).copy(data, size_max);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* data, std::size_t size,
                                                 const char* donor, std::size_t donor_size,
                                                 char* out, std::size_t size_max, unsigned seed) {
  return graft({data, size}, {donor, donor_size}, seed).copy(out, size_max);
}
