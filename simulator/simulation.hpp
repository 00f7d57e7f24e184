#pragma once

#include "simulator/scenario.hpp"
#include "simulator/trace.hpp"

#include <functional>
#include <span>

namespace troupe {

enum class simulated_outcome : std::uint8_t {
  served,
  /// It was turned away for a full queue or the latency limit, before any token.
  shed,
  /// It could never fit any instance.
  refused,
  failed,
};

struct simulated_request {
  cli::trace_request asked;
  simulated_outcome outcome = simulated_outcome::failed;
  std::uint32_t tokens = 0;
  /// The times count from its arrival. `first_token` is set if it had a token.
  std::optional<duration> first_token;
  duration whole{};
  duration longest_gap{};
};

/// What one instance did, summed over its node's lives.
struct simulated_instance {
  std::size_t pool = 0;
  duration busy{};
  std::uint64_t served = 0;
  std::uint64_t preemptions = 0;
  /// The KV transfers that it has received, and the time that they took.
  std::uint64_t transfers = 0;
  duration transfer_time{};
  /// The layers that it held last.
  layer_range layers;
};

struct applied_fault {
  fault_kind kind = fault_kind::crash;
  std::uint32_t node = 0;
  duration at{};
  duration length{};
  bool met_work = false;
};

/// What happened in a run. Times count from when every instance has been discovered.
struct simulation_result {
  /// The requests, in the trace's order.
  std::vector<simulated_request> requests;
  /// The instances, in the order of the pools.
  std::vector<simulated_instance> instances;
  std::vector<applied_fault> faults;
  /// The percentiles 0 to 100 of the gaps between a reply's tokens, to within 1%; empty for no gap.
  std::vector<duration> gap_percentiles;
  /// When the last request ended.
  duration end{};
  /// If the machines leave layers without a holder, a sentence that names them. Every request has
  /// then failed.
  std::string shortage;
};

struct simulation_options {
  std::uint64_t seed = 0;
  /// An optional function that is told now and then how many requests have ended.
  std::function<void(std::size_t ended)> progress;
};

/// Runs the production actors on a virtual clock, on the calling thread. Equal arguments give equal
/// results. `trace` is in order of arrival.
simulation_result simulate(const scenario& cluster, std::span<const cli::trace_request> trace,
                           const simulation_options& options = {});

} // namespace troupe
