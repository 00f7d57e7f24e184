#pragma once

#include "messages/records.hpp"
#include "messages/steps.hpp"
#include "messages/traffic.hpp"

#include <map>
#include <optional>
#include <utility>

namespace troupe {

/// What the events so far require an instance to send. The sender's address is left to it.
struct instance_mail {
  /// The reports, by their dispatcher.
  std::map<address, step_report> reports;
  /// The traffic, by the instance that it is for.
  std::map<address, instance_traffic> traffic;
};

/// The work of an instance that drives an engine. Any event may come while a step runs.
class instance_policy {
public:
  instance_policy() = default;
  instance_policy(const instance_policy&) = delete;
  instance_policy& operator=(const instance_policy&) = delete;
  virtual ~instance_policy() = default;

  /// Gives the time of the events that follow, and ends what is overdue.
  virtual void advance(instant) {}
  /// `advance` need not be called before this.
  [[nodiscard]] virtual std::optional<instant> next_deadline() const { return std::nullopt; }

  virtual void apply(orders received) = 0;
  virtual void receive(instance_traffic&&) {}
  /// Drops the work that cannot go on without the actors that `lost` covers.
  virtual void drop(address lost) = 0;
  /// Drops all, and unless `how` is `no`, says so to its dispatchers.
  virtual void drop_all(requeue how, const std::string& reason) = 0;

  /// Has the next step discard about `bytes` of memory that no work needs. Returns how many it
  /// will.
  virtual std::uint64_t release_memory(std::uint64_t /*bytes*/) { return 0; }

  /// Plans a step, which is empty if there is nothing to do. Otherwise `complete` must come before
  /// the next call.
  virtual step next_step() = 0;
  virtual void complete(step_result result) = 0;

  [[nodiscard]] virtual bool idle() const = 0;
  /// Its load, apart from what a `step_monitor` measures.
  [[nodiscard]] virtual instance_load load() const = 0;
  /// The step in flight, for the log.
  [[nodiscard]] virtual std::string describe_step() const = 0;

  instance_mail take_mail() { return std::exchange(mail_, {}); }

protected:
  instance_mail mail_;
};

} // namespace troupe
