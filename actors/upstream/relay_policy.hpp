#pragma once

#include "actors/dispatcher/admission.hpp"
#include "actors/upstream/engine_response.hpp"
#include "actors/upstream/relayed_json.hpp"
#include "messages/leases.hpp"

namespace troupe {

/// What the events so far require a relay dispatcher to send.
struct relay_decisions {
  lease_changes leases;
  std::map<address, orders> mail;
};

/// The requests for one service of upstream engines, from arrival to answer.
class relay_policy {
public:
  /// What an engine may send beyond what the client has taken.
  static constexpr std::uint32_t credit_window_kib = 256;
  /// How long one engine's refusal is kept from the client while another engine is sought.
  static constexpr duration refusal_patience = std::chrono::milliseconds(250);

  relay_policy(std::string service, address self, const admission_settings& settings);
  relay_policy(const relay_policy&) = delete;
  relay_policy& operator=(const relay_policy&) = delete;
  /// Answers every client that is left.
  ~relay_policy();

  void submit(submit_relay submission, instant now);
  void resume(request_id id, instant now);
  void cancel(request_id id);

  void start(const lease_grant& grant, instant now);
  void receive(const step_report& report, instant now);
  /// `bounced` means that the engines never had the work.
  void lose_instances(address peer, bool bounced, instant now);
  /// Gives up every attempt, since packets may have been lost.
  void lose_link(instant now);
  /// Asks again for the leases that a balancer which died had not granted.
  void lose_balancer();

  void expire(instant now);
  /// `expire` need not be called before this.
  [[nodiscard]] std::optional<instant> next_deadline() const;
  [[nodiscard]] bool idle() const { return requests_.empty(); }

  relay_decisions take_decisions();

private:
  struct attempt {
    lease_id lease = 0;
    engine_response response;
    /// Set from the grant until the engine's side is known to have ended.
    std::optional<address> instance;
    std::uint32_t credit = 0;
    /// The time of the grant, or of the engine's last bytes.
    instant heard;
  };

  struct request_state {
    submit_relay request;
    request_size size;
    attempt current;
    /// The engines that have turned it away.
    std::set<address> avoid;
    std::uint32_t failures = 0;
    /// The last engine's "full" or 5xx, until another engine is given the request.
    std::optional<net::outgoing_response> refusal;
    instant refusal_due;
    bool reader_behind = false;
  };

  void begin_attempt(request_state& state);
  void ask_for_lease(const request_state& state);
  void end_attempt(request_state& state, lease_outcome outcome, std::string reason = {});
  void advance(request_state& state, const relay_update& update, instant now);
  void conclude(request_state& state, const relay_update& update, instant now);
  void retry(request_state& state, const std::string& reason, instant now);
  void top_up(request_state& state);
  void answer(request_state& state, net::outgoing_response response);
  void fail(request_state& state, const request_failure& failure);
  void remove(request_state& state);
  [[nodiscard]] std::vector<request_id> running_on(std::optional<address> peer) const;
  orders& orders_for(address instance);

  std::string service_;
  address self_;
  admission_settings settings_;
  admission admission_;
  std::map<request_id, request_state> requests_;
  std::map<lease_id, request_id> leases_;
  lease_id last_lease_;
  std::set<std::pair<instant, request_id>> refusals_due_;
  relay_decisions decisions_;
};

} // namespace troupe
