#pragma once

#include "actors/dispatcher/request_policy.hpp"
#include "api/relay/engine_response.hpp"
#include "api/relay/relayed_json.hpp"

namespace troupe {

/// The requests for one service of upstream engines, from arrival to answer.
class relay_policy final : public request_policy {
public:
  /// The KiB that an engine may send beyond what the client has taken.
  static constexpr std::uint32_t credit_window_kib = 256;
  /// How long one engine's refusal is kept from the client while another engine is sought.
  static constexpr duration refusal_timeout = std::chrono::milliseconds(250);

  relay_policy(std::string service, address self, const admission_settings& settings)
      : request_policy(self, settings), service_(std::move(service)) {}
  ~relay_policy() override { close(dropped_request()); } // NOLINT(bugprone-exception-escape)

  void relay(submit_relay&& submission, instant now) override;
  void resume(request_id id, instant now) override;
  void receive(step_report report, instant now) override;
  void expire(instant now) override;
  [[nodiscard]] std::optional<instant> next_deadline() const override;

private:
  struct relay_attempt {
    lease_id lease = 0;
    engine_response response;
    std::uint32_t credit = 0;
    /// The time of the grant, or of the engine's last bytes.
    instant heard;
    /// Whether the engine was sent a `max_tokens` that is not the client's own.
    bool copied_limit = false;
  };

  struct request_state {
    submit_relay submission;
    request_size size;
    relay_attempt current;
    /// The engines that have turned it away.
    std::set<address> avoid;
    /// The engines that have objected to its having both limits.
    std::set<address> refused_both_limits;
    std::uint32_t failures = 0;
    /// The last engine's "full" or 5xx, until another engine is given the request.
    std::optional<net::outgoing_response> refusal;
    instant refusal_due;
    bool reader_behind = false;
  };

  void send(const lease_grant& grant, instant now) override;
  void retry(const attempt_loss& loss, instant now) override;
  void time_out(admission::expiry late, instant now) override;
  void fail(request_id id, const request_failure& failure) override;
  void remove(request_id id) override;

  void begin(request_state& state);
  void end_attempt(request_state& state, lease_outcome outcome);
  void advance(request_state& state, const relay_update& update, instant now);
  void conclude(request_state& state, const relay_update& update, instant now);
  [[nodiscard]] address engine_of(const request_state& state) const {
    return attempts_.instance_of(state.current.lease);
  }
  void top_up(request_state& state);
  void answer(request_state& state, net::outgoing_response response);

  std::string service_;
  std::map<request_id, request_state> requests_;
  std::map<lease_id, request_id> by_lease_;
  std::set<std::pair<instant, request_id>> refusals_due_;
  /// The engines that have refused a request with both limits, as OpenAI and Azure do, and then
  /// accepted it as it was written.
  std::set<address> refuses_both_limits_;
};

} // namespace troupe
