#pragma once

#include "gpu/backend.hpp"
#include "gpu/ceilings.hpp"

// The CUDA back end is a module, libtroupe_cuda.so, so that one build runs with and without
// NVIDIA's libraries. It is at $TROUPE_CUDA_MODULE, or else beside the program or libtroupe, or in
// lib/troupe of their installation.

namespace troupe::gpu {

/// How many GPUs are visible (CUDA_VISIBLE_DEVICES honoured). Throws std::runtime_error saying why
/// there is none: built without the toolkit, no libraries, no driver, driver too old, no device.
int count_cuda_devices();

/// Opens a GPU, or throws std::runtime_error saying why it is unusable. Every method of the result
/// sets its own device, so any one thread at a time may use it.
std::unique_ptr<backend> make_cuda_backend(int index);

/// Times a large copy, counting bytes read and written, and a large bf16 product. Throws as
/// `make_cuda_backend` does.
ceilings measure_cuda_ceilings(int index);

} // namespace troupe::gpu
