#pragma once

#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/membership.hpp"
#include "messages/node_state.hpp"
#include "messages/totals.hpp"

#include <boost/json/object.hpp>

#include <ctime>

namespace troupe {

/// What a front door knows of the models and their instances.
class directory {
public:
  /// New requests wait this long into the absence of a model's last instance, as for a restart.
  static constexpr duration absence_limit = std::chrono::seconds(30);

  struct model {
    /// Null for upstream engines.
    std::shared_ptr<const model_card> card;
    std::uint32_t context = 0;
    /// Whether every instance that serves it now cuts an input that is too long.
    bool truncates = false;
  };

  void set_node(node_state state, instant now);
  void set_view(std::vector<instance_record> records, peer_list peers, instant now);
  void set_bans(const std::string& service, std::vector<ban> bans);

  /// Throws `api_error`: 404 for an unknown name, 503 for one that cannot be served now.
  [[nodiscard]] model find(std::string_view name) const;
  /// Likewise for a user's function. Each of the two refuses the other's kind with a 400.
  [[nodiscard]] const service_state& find_function(std::string_view name) const;
  /// Likewise for either kind.
  void require_usable(std::string_view name) const;
  [[nodiscard]] bool is_upstream(std::string_view name) const;
  /// `name`, unless it is short for an upstream model that Ollama lists as NAME:latest.
  [[nodiscard]] std::string full_name(std::string_view name) const;

  /// Empty once this node's own models have loaded and have instances, until it drains.
  [[nodiscard]] std::string why_not_ready() const;

  [[nodiscard]] boost::json::object model_list() const;
  [[nodiscard]] boost::json::object model_entry(std::string_view name) const;

  /// The rest is for the status and metrics pages.
  struct service_report {
    std::string name;
    const service_state* state = nullptr;
    /// Why no request for it could start now; empty if one could.
    std::string problem;
    /// Its dispatcher's, with the gateway's own refusals.
    service_totals totals;
    std::uint64_t bans = 0;
  };
  void set_totals(const std::string& service, service_totals totals);
  /// A name that is no service's is counted under the empty one, since clients choose it.
  void count_refusal(const std::string& name, request_outcome outcome);
  [[nodiscard]] std::vector<service_report> service_reports() const;
  [[nodiscard]] outcome_counts unnamed_refusals() const;
  [[nodiscard]] std::optional<std::string> ban_reason(const instance_record& record) const;
  /// One sentence each.
  [[nodiscard]] std::vector<std::string> problems() const;
  [[nodiscard]] const node_state& node() const { return node_; }
  [[nodiscard]] const std::vector<instance_record>& records() const { return records_; }
  [[nodiscard]] const std::vector<node_hello>& peers() const { return peers_.connected; }
  [[nodiscard]] const auto& missing() const { return missing_; }

private:
  /// It outlasts the instances that it describes.
  struct availability {
    /// The longest among them.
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
  void require_kind(std::string_view name, bool function) const;
  [[nodiscard]] std::vector<std::string> listed_names(bool functions) const;
  [[nodiscard]] std::string problem_with(const std::string& name) const;

  node_state node_;
  /// Every device has loaded, and each of its instances has been heard of. It stays so.
  bool has_started_ = false;
  std::vector<instance_record> records_;
  peer_list peers_;
  std::map<std::string, std::vector<ban>> bans_;
  std::map<std::string, service_counts> counts_;
  std::map<std::string, availability, std::less<>> available_;
  /// Of the models that are split, and incomplete.
  std::map<std::string, std::vector<layer_range>, std::less<>> missing_;
  std::time_t created_ = std::time(nullptr);
};

} // namespace troupe
