#pragma once

#include "actors/balancer/instance_model.hpp"
#include "config/configuration.hpp"

#include <map>
#include <random>

namespace troupe {

/// The instances that a balancer may use: those of the service with this fingerprint and all of
/// these layers.
struct balanced_service {
  std::string name;
  std::string fingerprint;
  layer_range layers;
};

/// Leases one service's instances to one node's dispatcher, and bans those that fail.
class balance_policy {
public:
  balance_policy(balanced_service service, balancer_kind kind, std::uint64_t node,
                 std::uint64_t seed);

  /// Instances that are not among `records` are dropped.
  void refresh(const std::vector<instance_record>& records);
  void apply(const lease_changes& changes, instant now);
  /// For when their holder has died.
  void drop_leases();

  /// Grants what can be granted; the other requests go on waiting.
  std::vector<lease_grant> grant(instant now);
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] service_capacity capacity(instant now) const;
  [[nodiscard]] std::vector<ban> bans(instant now) const;

private:
  struct member {
    instance_record record;
    /// Of this node's leases, which count at once, before any announcement shows them.
    backlog own;
    prefix_memory prefixes;
    double clock = 0;
    measured_pace pace;
    instant last_completion{};
    std::uint32_t failure_streak = 0;
    std::string last_failure;
    instant banned_until{};
    /// Since its last failure.
    bool announced = true;

    [[nodiscard]] bool is_banned(instant now) const { return !announced || now < banned_until; }
  };

  struct lease {
    address instance;
    instant start;
    /// Its part of its member's `own`.
    backlog work;
  };

  /// Instances of a later standing are used only if there is none of an earlier.
  enum class standing : std::uint8_t { good, full, probed, draining_here, unusable };

  [[nodiscard]] standing standing_of(const member& candidate, const lease_request& request,
                                     instant now) const;
  member* choose(const lease_request& request, instant now);
  member* finishing_first(const std::vector<member*>& candidates, const lease_request& request);
  member* least_loaded(const std::vector<member*>& candidates) const;
  [[nodiscard]] backlog backlog_of(const member& candidate) const;
  member* next_in_turn(const std::vector<member*>& candidates);
  member* lowest(const std::vector<member*>& candidates, const std::vector<double>& scores);
  [[nodiscard]] double pace_of(const member& candidate) const;
  void start(member& chosen, const lease_request& request, instant now);
  void set_work(lease& held, const backlog& work);
  void end(const lease_end& ending, instant now);

  balanced_service service_;
  balancer_kind kind_;
  std::uint64_t node_;
  std::mt19937_64 random_;
  std::map<address, member> members_;
  std::map<lease_id, lease_request> waiting_;
  std::map<lease_id, lease> leases_;
  std::tuple<std::string, uid, address> last_in_turn_;
};

} // namespace troupe
