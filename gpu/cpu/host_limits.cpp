#include "gpu/cpu/host_limits.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

namespace troupe::gpu::cpu {
namespace {

namespace fs = std::filesystem;

/// The number after `key` in a file of "key number" lines.
std::optional<std::uint64_t> read_keyed(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  std::uint64_t value = 0;
  for (std::string word; in >> word;)
    if (word == key && in >> value)
      return value;
  return std::nullopt;
}

/// The process's control group (version 2) and its ancestors, each of which may set a limit.
std::vector<fs::path> control_groups(const fs::path& root) {
  std::vector<fs::path> groups{root / "sys/fs/cgroup"};
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);)
    if (line.starts_with("0::/"))
      for (const fs::path& part : fs::path(line.substr(4)))
        groups.push_back(groups.back() / part);
  return groups;
}

} // namespace

unsigned usable_cpus(const fs::path& root) {
  cpu_set_t allowed;
  std::uint64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  for (const fs::path& group : control_groups(root)) {
    std::uint64_t quota = 0;
    std::uint64_t period = 0;
    // Rounded down: threads that wait for each other suffer most from being throttled.
    if (std::ifstream(group / "cpu.max") >> quota >> period && period > 0)
      cpus = std::clamp<std::uint64_t>(quota / period, 1, cpus);
  }
  return static_cast<unsigned>(cpus);
}

std::uint64_t available_memory(const fs::path& root) {
  const auto kibibytes = read_keyed(root / "proc/meminfo", "MemAvailable:");
  std::uint64_t bytes = kibibytes ? *kibibytes << 10 : std::numeric_limits<std::uint64_t>::max();
  for (const fs::path& group : control_groups(root)) {
    std::uint64_t limit = 0;
    if (std::ifstream(group / "memory.max") >> limit) {
      // Cached files count against the limit too, but give way.
      const std::uint64_t held = read_keyed(group / "memory.stat", "anon").value_or(0);
      bytes = std::min(bytes, limit - std::min(limit, held));
    }
  }
  return bytes;
}

} // namespace troupe::gpu::cpu
