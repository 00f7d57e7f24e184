#pragma once

#include "api/relay/relayed_json.hpp"
#include "config/configuration.hpp"
#include "messages/node_state.hpp"
#include "net/http_pump.hpp"

#include <boost/json/value.hpp>

#include <set>

namespace troupe {

/// How to reach an engine.
struct engine_endpoint {
  /// Throws std::runtime_error for settings that cannot work.
  explicit engine_endpoint(const upstream_settings& settings);

  /// The engine's URL, without /v1.
  net::base_url url;
  std::string api_key;
  /// The paths that are relayed to it.
  std::set<std::string, std::less<>> routes;
};

/// What the events so far require an upstream actor to do.
struct upstream_decisions {
  net::pump_orders transfers;
  std::map<address, step_report> reports;
  /// The records to announce, if any are due.
  std::optional<std::vector<instance_record>> records;
  /// These two go with the records, as in `announce`.
  bool has_listed = false;
  bool is_partial = false;
};

/// One upstream engine as an instance: its models, its health, and the requests relayed to it.
class upstream_policy {
public:
  static constexpr duration health_period = std::chrono::seconds(2);
  static constexpr duration health_timeout = std::chrono::seconds(5);
  /// The least time between announcements of a load that is not zero.
  static constexpr duration load_period = std::chrono::milliseconds(100);

  upstream_policy(upstream_settings settings, address self, std::uint32_t coordinate);

  void follow(const std::string& node_name, draining phase);
  /// Has the records announced at once, for an updater that has just started.
  void announce_again() { urgent_ = true; }
  void apply(const orders& received);
  void receive(const net::pump_news& news, instant now);
  /// Abandons the work of those dispatchers, or of all.
  void drop(std::optional<address> dispatchers);

  [[nodiscard]] bool idle() const { return relays_.empty(); }
  upstream_decisions take_decisions(instant now);
  /// Without an event, `take_decisions` has nothing new before this.
  [[nodiscard]] instant next_deadline() const;

private:
  struct model {
    /// The engine's name for it.
    std::string id;
    std::uint32_t context = 0;
    engine_identity identity;

    bool operator==(const model&) const = default;
  };

  struct relay {
    address dispatcher;
    lease_id lease = 0;
    std::string service;
    /// What is thought to remain.
    request_size size;
    std::vector<std::uint64_t> prefixes;
    bool is_check = false;
    std::uint16_t status = 0;
    /// Whether the engine has sent any of it since the last health check began.
    bool has_progressed = false;
    /// Whether its dispatcher was last told that it is stalled.
    bool is_stalled = false;
  };

  void start(address dispatcher, const relay_start& order);
  void forward(net::transfer_id id, const net::transfer_progress& progress);
  void cancel(net::transfer_id id);
  void forget(net::transfer_id id);
  void report(address dispatcher, relay_update update);
  [[nodiscard]] net::http_request request_for(const std::string& path) const;

  void check_health(instant now);
  void get_for_health(std::string_view path);
  void read_health(const net::transfer_progress& progress, instant now);
  void end_health_check(std::string problem, instant now);
  void read_listing(const net::http_response& listing, instant now);
  void read_models(const boost::json::array& entries, const boost::json::value& details);
  void report_stalls(bool is_failing);
  [[nodiscard]] std::vector<instance_record> records() const;

  engine_endpoint endpoint_;
  std::map<std::string, std::string> renames_;
  address self_;
  std::uint32_t coordinate_;
  std::string node_name_;
  draining phase_ = draining::no;

  /// The engine's models. They and `served_` go by the name that each is served under.
  std::map<std::string, model> models_;
  std::map<std::string, std::uint64_t> served_;
  /// The prompts that it has lately accepted, so that every front door can send it their next
  /// turns.
  std::map<std::string, std::vector<std::uint64_t>> recent_prefixes_;
  /// Why the last health check failed; empty if it passed, and unset before the first.
  std::optional<std::string> problem_;
  /// The health check under way, or 0.
  net::transfer_id health_check_ = 0;
  net::http_response health_response_;
  /// The entries of /v1/models, while the check goes on to ask for their details.
  std::optional<boost::json::array> entries_;
  /// When the next check begins, or the current one is given up.
  instant health_due_;

  std::map<net::transfer_id, relay> relays_;
  std::map<std::pair<address, lease_id>, net::transfer_id> transfers_;
  net::transfer_id last_transfer_ = 0;

  bool urgent_ = false;
  bool load_changed_ = false;
  /// The models whose load may have changed since the last announcement.
  std::set<std::string> in_use_;
  std::optional<std::string> announced_problem_;
  bool has_listed_ = false;
  bool announced_idle_ = false;
  instant load_due_;
  upstream_decisions decisions_;
};

} // namespace troupe
