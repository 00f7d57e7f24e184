#pragma once

#include <cstdint>
#include <filesystem>

namespace troupe::gpu::cpu {

/// The CPUs that this process may use, by its affinity and its control group's quota.
/// `root` is where /proc and /sys are found.
unsigned usable_cpus(const std::filesystem::path& root = "/");

/// Bytes that this process can still take, by the system's and its control group's account.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

} // namespace troupe::gpu::cpu
