#pragma once

#include "gpu/backend.hpp"
#include "gpu/ceilings.hpp"

namespace troupe::gpu {

/// What the module does for the functions of loader.hpp.
struct cuda_module {
  int (*count_devices)();
  std::unique_ptr<backend> (*make_backend)(int index);
  ceilings (*measure_ceilings)(int index);
};

} // namespace troupe::gpu

/// The module's one symbol. C++ objects cross the boundary, so `abi` is a digest of the headers
/// that declare them, and the answer is null unless the module was built from the same ones.
extern "C" [[gnu::visibility("default")]] const troupe::gpu::cuda_module*
troupe_cuda_module(const char* abi);
