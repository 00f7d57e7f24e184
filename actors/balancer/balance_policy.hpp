#pragma once

#include "actors/balancer/mixed_pool.hpp"
#include "actors/balancer/route_choice.hpp"
#include "config/configuration.hpp"

#include <map>
#include <random>

namespace troupe {

/// The instances that a balancer may use: those of the service with this fingerprint.
struct balanced_service {
  std::string name;
  std::string fingerprint;
  /// All of the model's.
  layer_range layers;
  layer_table table;
  service_kind kind = service_kind::generator;
};

/// Leases one service's instances to one node's dispatcher, and bans those that fail.
class balance_policy {
public:
  balance_policy(balanced_service service, const admission_settings& settings, std::uint64_t node,
                 std::uint64_t seed);

  /// Instances that are not among `records` are dropped.
  void refresh(const std::vector<instance_record>& records, link_table links = {});
  void apply(const lease_changes& changes, instant now);
  /// Forgets every lease, as when their dispatcher has died.
  void drop_leases();

  /// Grants what can be granted; the other requests go on waiting.
  std::vector<lease_grant> grant(instant now);
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] service_capacity capacity(instant now);
  [[nodiscard]] std::vector<ban> bans(instant now) const;

private:
  struct holding {
    address instance;
    /// What the lease adds to that member's `own`.
    commitment share;
  };

  struct lease {
    instant start;
    /// The stages of a route; or a prefill instance, then its decode instance.
    std::vector<holding> holdings;
    bool has_decode_instance = false;
  };

  /// The whole instances of the best standing that there is, and that standing.
  std::pair<std::vector<member*>, standing> whole_candidates(const lease_request& request,
                                                             instant now);
  std::optional<lease_grant> try_grant(const lease_request& request, instant now);
  route_choice& routes(instant now);
  [[nodiscard]] bool can_send(const member& sender, const member& receiver,
                              const lease_request& request, instant now) const;
  member* choose(const std::vector<member*>& candidates, const lease_request& request);
  member* finishing_first(const std::vector<member*>& candidates, const lease_request& request);
  member* next_in_turn(const std::vector<member*>& candidates);
  member* lowest(const std::vector<member*>& candidates, const std::vector<double>& scores);
  [[nodiscard]] double pace_of(const member& candidate) const;
  void advance_clock(member& chosen, const lease_request& request, instant now);

  lease_grant start(std::span<const route_choice::chosen_stage> stages,
                    const lease_request& request, instant now);
  lease_grant start(mixed_pool::sides sides, const lease_request& request, instant now);
  void set_share(holding& held, const commitment& share);
  void note_first_token(lease& held);
  void note_transfer(lease& held);
  void end(const lease_end& ending, instant now);

  balanced_service service_;
  balancer_kind kind_;
  std::uint64_t node_;
  std::mt19937_64 random_;
  std::map<address, member> members_;
  std::map<lease_id, lease_request> waiting_;
  std::map<lease_id, lease> leases_;
  std::tuple<std::string, uid, address> last_in_turn_;
  bool has_spans_ = false;
  bool has_pools_ = false;
  mixed_pool pools_;
  link_table links_;
  link_bans link_bans_;
  /// Since when cuts have left no route, if they have.
  std::optional<instant> severed_since_;
  /// Made when first needed after a refresh or a ban of a link.
  std::optional<route_choice> routes_;
};

} // namespace troupe
