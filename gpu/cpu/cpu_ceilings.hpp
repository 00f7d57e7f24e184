#pragma once

#include "gpu/ceilings.hpp"

#include <cstddef>

namespace troupe::gpu::cpu {

/// Times reads of `bytes` of memory, and the fastest multiply-adds that products use for bf16
/// weights, in registers.
ceilings measure_ceilings(unsigned threads, std::size_t bytes);

/// The operations a second of the fastest multiply-adds that products use for weights in blocks.
double measure_byte_operations(unsigned threads);

/// Bytes a second over two seconds, with the patterns of reads taking turns. Where the bandwidth
/// comes and goes, `measure_ceilings` gives its peaks, and this its mean.
double measure_sustained_reads(unsigned threads, std::size_t bytes);

} // namespace troupe::gpu::cpu
