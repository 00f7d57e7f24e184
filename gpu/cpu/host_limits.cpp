#include "gpu/cpu/host_limits.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <vector>

namespace troupe::gpu::cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
/// The tasks kept for a node's later threads: other devices, name look-ups, upstream engines.
constexpr std::uint64_t spare_tasks = 8;

constexpr std::uint64_t left_of(std::uint64_t limit, std::uint64_t used) {
  return limit - std::min(limit, used);
}

/// The number after `key` on the first line that starts with it. "max" and "unlimited" are none.
std::optional<std::uint64_t> read_number(const fs::path& file, std::string_view key = "") {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);)
    if (line.starts_with(key)) {
      std::int64_t value = 0; // Signed, as version 1 writes -1 for no quota.
      if (std::istringstream(line.substr(key.size())) >> value && value >= 0)
        return value;
      break;
    }
  return std::nullopt;
}

std::uint64_t read_kibibytes(const fs::path& file, std::string_view key) {
  return read_number(file, key).value_or(0) << 10;
}

/// The process's groups and their ancestors, each of which may set a limit: those of version 2, and
/// those of version 1 for `controller`. A container sees its own group at the top of the hierarchy.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  const fs::path top = root / "sys/fs/cgroup";
  std::vector<fs::path> groups{top, top / controller};
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    fs::path group = controllers.empty() ? top : top / controller;
    for (const fs::path& part : fs::path(path).relative_path())
      groups.push_back(group /= part);
  }
  return groups;
}

struct memory_cap {
  std::uint64_t total;
  std::uint64_t free;
};

/// The caps on memory that has been touched.
std::vector<memory_cap> resident_caps(const fs::path& root) {
  std::vector<memory_cap> caps;
  if (const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:"))
    caps.push_back({read_kibibytes(root / "proc/meminfo", "MemTotal:"), *kibibytes << 10});
  for (const fs::path& group : control_groups(root, "memory")) {
    std::uint64_t limit = unlimited;
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"})
      limit = std::min(limit, read_number(group / file).value_or(unlimited));
    const fs::path statistics = group / "memory.stat";
    // Version 1 also tells of the parents that a container cannot see. The file is slow to read.
    if (std::error_code absent; fs::exists(group / "memory.limit_in_bytes", absent))
      limit = std::min(limit,
                       read_number(statistics, "hierarchical_memory_limit ").value_or(unlimited));
    if (limit >= unlimited / 4) // Version 1 writes "none" as almost 2^63.
      continue;
    const auto count = [&statistics](const char* version_1, const char* version_2) {
      const auto total = read_number(statistics, version_1);
      return total ? *total : read_number(statistics, version_2).value_or(0);
    };
    // Cached files count against the limit too, but give way.
    caps.push_back(
        {limit, left_of(limit, count("total_rss ", "anon ") + count("total_shmem ", "shmem "))});
  }
  return caps;
}

/// Counts the tasks of the user's visible processes, which `ulimit -u` limits together.
std::uint64_t count_tasks(const fs::path& root, std::uint64_t user) {
  std::uint64_t tasks = 0;
  std::error_code unreadable;
  for (const fs::directory_entry& process : fs::directory_iterator(root / "proc", unreadable))
    if (!process.is_symlink(unreadable) && read_number(process.path() / "status", "Uid:") == user)
      tasks += read_number(process.path() / "status", "Threads:").value_or(0);
  return tasks;
}

std::uint64_t startable_threads(const fs::path& root) {
  std::uint64_t tasks = unlimited;
  for (const fs::path& group : control_groups(root, "pids"))
    if (const auto limit = read_number(group / "pids.max"))
      tasks = std::min(tasks, left_of(*limit, read_number(group / "pids.current").value_or(0)));
  const fs::path limits = root / "proc/self/limits";
  const std::uint64_t user = read_number(root / "proc/self/status", "Uid:").value_or(0);
  if (const auto limit = read_number(limits, "Max processes");
      limit && user != 0) // Root is exempt.
    tasks = std::min(tasks, left_of(*limit, count_tasks(root, user)));
  // Stacks may take a quarter of what can be mapped. Without a limit, glibc makes them 2 MiB.
  const std::uint64_t stack_bytes = read_number(limits, "Max stack size").value_or(2 << 20);
  return std::min(left_of(tasks, spare_tasks), mappable_memory(root) / 4 / stack_bytes);
}

} // namespace

unsigned usable_cpus(const fs::path& root) {
  cpu_set_t allowed;
  std::uint64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  for (const fs::path& group : control_groups(root, "cpu")) {
    std::uint64_t quota = 0;
    std::uint64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      quota = read_number(group / "cpu.cfs_quota_us").value_or(unlimited);
      period = read_number(group / "cpu.cfs_period_us").value_or(0);
    }
    // Rounded down: threads that wait for each other suffer most from being throttled.
    if (period > 0)
      cpus = std::clamp<std::uint64_t>(quota / period, 1, cpus);
  }
  return static_cast<unsigned>(std::min(cpus, 1 + startable_threads(root))); // With the caller.
}

std::uint64_t mappable_memory(const fs::path& root) {
  std::uint64_t bytes = unlimited;
  for (const auto& [name, use] :
       {std::pair{"Max address space", "VmSize:"}, std::pair{"Max data size", "VmData:"}})
    if (const auto limit = read_number(root / "proc/self/limits", name))
      bytes = std::min(bytes, left_of(*limit, read_kibibytes(root / "proc/self/status", use)));
  constexpr std::uint64_t never_overcommit = 2;
  if (read_number(root / "proc/sys/vm/overcommit_memory") == never_overcommit)
    bytes = std::min(bytes, left_of(read_kibibytes(root / "proc/meminfo", "CommitLimit:"),
                                    read_kibibytes(root / "proc/meminfo", "Committed_AS:")));
  return bytes;
}

std::uint64_t available_memory(const fs::path& root) {
  std::uint64_t bytes = mappable_memory(root);
  for (const memory_cap& cap : resident_caps(root))
    bytes = std::min(bytes, cap.free);
  return bytes;
}

std::uint64_t memory_shortfall(const fs::path& root) {
  std::uint64_t bytes = 0;
  for (const memory_cap& cap : resident_caps(root))
    bytes = std::max(bytes, left_of(std::min(cap.total / 16, std::uint64_t{1} << 30), cap.free));
  return bytes;
}

} // namespace troupe::gpu::cpu
