#include "gpu/cuda/kernels.hpp"
#include "tests/support/catch.hpp"

using namespace troupe::gpu;

TEST_CASE("a product is split into no more blocks than the shared memory holds at once") {
  // Compute capability 9.0 has 228 KiB, and 8.6, 8.9 and 12.0 have 100.
  const auto [kibibytes, rows, resident] = GENERATE(table<std::size_t, unsigned, unsigned>(
      {{228, 1, 4}, {228, 64, 3}, {100, 1, 2}, {100, 64, 2}}));
  CAPTURE(kibibytes, rows);
  cudaDeviceProp card{};
  card.multiProcessorCount = 32;
  card.sharedMemPerMultiprocessor = kibibytes * 1024;
  card.reservedSharedMemPerBlock = 1024;
  // One split of these outputs has a block for each multiprocessor.
  constexpr unsigned int8_layout = 0;
  CHECK(cuda::product_splits(int8_layout, rows, 4096, 4096, card) == resident);
}
