#pragma once

#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/records.hpp"

#include <map>
#include <random>

namespace troupe {

/// Leases one service's instances by virtual time: work goes to the lowest clock, which advances by
/// the time that the work should take there.
class balance_policy {
public:
  /// Only instances of `service` with this `fingerprint` and all of the `layers` are used.
  balance_policy(std::string service, std::string fingerprint, layer_range layers,
                 std::uint64_t seed);

  /// Instances that are not among `records` are dropped.
  void refresh(const std::vector<instance_record>& records);
  void apply(const lease_changes& changes, instant now);
  /// For when their holder has died.
  void drop_leases();

  /// Grants what can be granted; the other requests go on waiting.
  std::vector<lease_grant> grant(instant now);
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] std::vector<address> banned(instant now) const;

private:
  /// An exponential average of seconds per unit of size, corrected for its start at zero.
  struct pace {
    double sum = 0;
    double weight = 0;

    void add(double seconds_per_unit);
    [[nodiscard]] double seconds_per_unit() const;
  };

  struct member {
    std::uint32_t context = 0;
    std::uint64_t version = 0;
    double clock = 0;
    pace speed;
    instant last_completion{};
    std::uint32_t leases = 0;
    std::uint32_t failure_streak = 0;
    instant banned_until{};
    /// Since its last failure.
    bool announced = true;

    [[nodiscard]] bool is_banned(instant now) const { return !announced || now < banned_until; }
  };

  struct lease {
    address instance;
    instant start;
  };

  using member_map = std::map<address, member>;

  void end(const lease_end& ending, instant now);
  member_map::iterator choose(const lease_request& request, instant now);
  [[nodiscard]] double lowest_clock() const;

  std::string service_;
  std::string fingerprint_;
  layer_range layers_;
  std::mt19937_64 random_;
  member_map members_;
  std::map<lease_id, lease_request> waiting_;
  std::map<lease_id, lease> leases_;
};

} // namespace troupe
