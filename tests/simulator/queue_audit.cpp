#include "tests/simulator/queue_audit.hpp"

#include "actors/instance/kv_transfer.hpp"
#include "actors/instance/row_window.hpp"

#include <algorithm>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// The time for a cancellation to go round a route, and for the last receipts to return.
constexpr duration clearing_time = 2s;

} // namespace

std::string queue_audit::review() {
  for (const std::string& broken : {check_lines(), check_rows(), check_backlog(), check_jobs()})
    if (!broken.empty())
      return broken;
  return {};
}

std::string queue_audit::check_lines() const {
  for (const line_load& line : cluster_.lines())
    if (line.limits.bytes_per_s && line.longest_wait > pace_.longest_wait(line.limits))
      return fmt::format("a frame from {} to {} waited {} behind others, where {} would do",
                         line.from, line.to, format_duration(line.longest_wait),
                         format_duration(pace_.longest_wait(line.limits)));
  return {};
}

/// Rows wait in their sender's link, on the line and at the next stage. A job whose next stage has
/// run none of them is checked alone.
std::string queue_audit::check_rows() {
  struct hop {
    std::uint64_t bytes = 0;
    std::uint64_t allowed = row_window::shared_bytes;
  };
  std::map<std::pair<const void*, const void*>, hop> hops;
  for (const job_ledger::job& each : ledger_.live_jobs()) {
    hop& way = hops[{each.engine, each.next_engine != nullptr ? each.next_engine : &each}];
    way.bytes += each.waiting_rows * plan_.cluster.activation_bytes;
    way.allowed += row_window::own_bytes;
  }
  std::uint64_t excess = 0;
  for (const auto& [between, way] : hops) {
    most_row_bytes_ = std::max(most_row_bytes_, way.bytes);
    excess = std::max(excess, way.bytes - std::min(way.bytes, way.allowed));
  }
  return excess > 0 ? fmt::format("the rows that wait for a stage are {} over their window",
                                  format_size(excess))
                    : "";
}

/// Beside rows, a link may hold some prompts, and a window of KV pages for each of a few peers.
std::string queue_audit::check_backlog() {
  std::uint64_t wanted = 1 << 20;
  for (const job_ledger::job& each : ledger_.live_jobs())
    wanted += each.waiting_rows * plan_.cluster.activation_bytes +
              (plan_.audit.padding > 0 ? kv_sender::window + bulk_piece_bytes : 0);
  const std::uint64_t held = cluster_.survey_backlog();
  if (held <= wanted || cluster_.now() < faults_.held_up_until())
    last_accounted_ = cluster_.now();
  if (cluster_.now() <= last_accounted_ + clearing_time)
    return {};
  return fmt::format("the links hold {}, where live work accounts for {}", format_size(held),
                     format_size(wanted));
}

std::string queue_audit::check_jobs() {
  for (const job_ledger::job& each : ledger_.live_jobs())
    if (const auto end = ends_.find(each.request);
        end != ends_.end() && cluster_.now() > std::max(end->second, faults_.held_up_until()) +
                                                   clearing_time + pace_.longest_pause())
      return fmt::format("request {} ended at {}, and an instance still holds its work",
                         each.request, format_duration(end->second));
  return {};
}

} // namespace troupe::test
