// Prints what bounds a model of BYTES on this CPU. Usage: ceilings THREADS BYTES

#include "gpu/cpu/cpu_ceilings.hpp"
#include "gpu/cpu/kernels.hpp"

#include <cstdio>
#include <cstdlib>
#include <string>

int main(int argc, char** argv) {
  namespace cpu = troupe::gpu::cpu;
  const int threads = argc == 3 ? std::stoi(argv[1]) : 0;
  const long long bytes = argc == 3 ? std::stoll(argv[2]) : 0;
  if (threads < 1 || threads > 4096 || bytes < 1) {
    std::fputs("Usage: ceilings THREADS BYTES\n", stderr);
    return 2;
  }
  const auto [read, operations] = cpu::measure_ceilings(threads, static_cast<std::size_t>(bytes));
  std::printf(R"({"target": "%s", "threads": %d, "bytes_per_s": %.0f, "operations_per_s": %.0f, )"
              R"("byte_operations_per_s": %.0f, "sustained_bytes_per_s": %.0f})"
              "\n",
              cpu::vector_target_name(), threads, read, operations,
              cpu::measure_byte_operations(threads),
              cpu::measure_sustained_reads(threads, static_cast<std::size_t>(bytes)));
}
