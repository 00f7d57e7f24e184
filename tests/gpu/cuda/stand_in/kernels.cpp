// The very kernels that nvcc builds, for the host compiler.

#include "gpu/cuda/attention.cu"
#include "gpu/cuda/int8_kernels.cu"
#include "gpu/cuda/row_kernels.cu"
#include "gpu/cuda/sampling.cu"
