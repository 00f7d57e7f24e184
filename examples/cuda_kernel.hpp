#pragma once

#include <cuda_runtime_api.h>

/// Replaces each of the values, which are in the GPU's memory, by the logistic function of it.
void launch_sigmoid(float* values, unsigned count, cudaStream_t stream);
