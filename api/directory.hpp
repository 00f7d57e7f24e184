#pragma once

#include "api/coming_models.hpp"
#include "api/link_watch.hpp"
#include "api/served_model.hpp"
#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/membership.hpp"
#include "messages/node_state.hpp"
#include "messages/totals.hpp"

#include <ctime>
#include <span>

namespace troupe {

/// What a front door knows of the models and their instances.
class directory {
public:
  /// New requests wait this long into the absence of a model's last instance, as for a restart.
  static constexpr duration absence_limit = std::chrono::seconds(30);

  void set_node(node_state state, instant now);
  /// The records are in a registry's order.
  void set_view(std::vector<instance_record> records, peer_list peers, instant now);
  /// Adds to the last view what its nodes have reported of themselves.
  void set_reports(const link_table& links, std::vector<node_outlook> outlooks, instant now);
  void set_bans(const std::string& service, std::vector<ban> bans);

  /// Throws `api_error`: 404 for an unknown name, 400 for a function's, and 503 for a model that
  /// cannot be served now or may yet come.
  [[nodiscard]] served_model find(std::string_view name) const;
  /// Finds a user's function, and throws as `find` does.
  [[nodiscard]] const service_state& find_function(std::string_view name) const;
  /// Throws as `find` does, but takes a service of any kind.
  void require_usable(std::string_view name) const;
  /// Throws a 503 if the name may yet turn out to be an upstream engine's.
  void refuse_if_awaited(std::string_view name) const;
  [[nodiscard]] bool is_upstream(std::string_view name) const;
  /// `name`, unless it is short for an upstream model that Ollama lists as NAME:latest.
  [[nodiscard]] std::string full_name(std::string_view name) const;

  /// Says why the node is not ready. It is empty once this node's own models have loaded and have
  /// instances, until it drains.
  [[nodiscard]] std::string why_not_ready() const;

  /// The names of the models, or of the functions, that clients are told of.
  [[nodiscard]] std::vector<std::string> listed_names(bool functions) const;
  /// The longest context of a model, or 0 if that is unknown. It need not be usable now.
  [[nodiscard]] std::uint32_t context_of(std::string_view name) const;
  [[nodiscard]] std::time_t created() const { return created_; }

  /// What the status and metrics pages say of one service.
  struct service_report {
    std::string name;
    const service_state* state = nullptr;
    /// Why no request for it could start now; empty if one could.
    std::string problem;
    /// Its dispatcher's counts, with the gateway's own refusals.
    service_totals totals;
    std::uint64_t bans = 0;
  };
  void set_totals(const std::string& service, service_totals totals);
  /// A name that is no service's is counted under the empty one, since clients choose it.
  void count_refusal(const std::string& name, request_outcome outcome);
  [[nodiscard]] std::vector<service_report> service_reports() const;
  [[nodiscard]] outcome_counts unnamed_refusals() const;
  [[nodiscard]] std::optional<std::string> ban_reason(const instance_record& record) const;
  /// What is wrong with the cluster, in a sentence each.
  [[nodiscard]] std::vector<std::string> problems() const;
  [[nodiscard]] const node_state& node() const { return node_; }
  [[nodiscard]] const std::vector<instance_record>& records() const { return records_; }
  [[nodiscard]] std::span<const instance_record> instances_of(std::string_view service) const;
  /// A `joining` record for each service that any node is loading, and that has no record there.
  [[nodiscard]] std::vector<instance_record> loading() const;
  [[nodiscard]] const link_watch& links() const { return links_; }
  [[nodiscard]] const std::vector<node_hello>& peers() const { return peers_.connected; }
  [[nodiscard]] const auto& missing() const { return missing_; }

private:
  /// What a service's instances offer, or last offered.
  struct availability {
    /// The longest context among them.
    std::uint32_t context = 0;
    bool truncates = false;
    instant last_seen{};
    bool absent = false;
  };

  struct service_counts {
    service_totals dispatched;
    outcome_counts refused;
    std::uint64_t bans = 0;
  };

  void update_availability(instant now);
  [[nodiscard]] std::size_t count_own_instances(const std::string& service) const;
  [[nodiscard]] const service_state& state_of(std::string_view name, bool function) const;
  void refuse_if_loading(std::string_view name) const;
  [[noreturn]] void refuse_unknown(std::string_view name, bool function) const;
  void require_kind(std::string_view name, bool function) const;
  [[nodiscard]] std::string problem_with(const std::string& name) const;

  node_state node_;
  /// Whether every device has once loaded, and each of its instances has been heard of.
  bool has_started_ = false;
  std::vector<instance_record> records_;
  peer_list peers_;
  coming_models coming_;
  link_watch links_;
  std::map<std::string, std::vector<ban>> bans_;
  std::map<std::string, service_counts> counts_;
  std::map<std::string, availability, std::less<>> available_;
  /// The missing layers of each model that is split and incomplete.
  std::map<std::string, std::vector<layer_range>, std::less<>> missing_;
  std::time_t created_ = std::time(nullptr);
};

} // namespace troupe
