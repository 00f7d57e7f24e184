// The very kernels that nvcc builds, for the host compiler.

#include "gpu/cuda/attention.cu"
#include "gpu/cuda/packed_kernels.cu"
#include "gpu/cuda/row_kernels.cu"
#include "gpu/cuda/sampling.cu"
