#pragma once

namespace troupe::gpu {

/// The rates that bound a device's speed, as measured.
struct ceilings {
  double memory_bytes_per_s = 0;
  /// The speed of a large matrix product; a multiplication and an addition count as two.
  double operations_per_s = 0;
};

} // namespace troupe::gpu
