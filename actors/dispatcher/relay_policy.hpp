#pragma once

#include "actors/dispatcher/request_policy.hpp"
#include "api/relay/continuation/reply_continuation.hpp"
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
  /// How long a broken reply waits for an engine that could go on with it.
  static constexpr duration successor_timeout = std::chrono::seconds(2);
  /// How long an engine is taken to lack a route. It may have been upgraded by then.
  static constexpr duration lack_timeout = std::chrono::minutes(1);
  /// The limit on all the chat completions that are held beside their requests' own bodies.
  static constexpr std::uint64_t max_bridged_bytes = 512 << 20;

  relay_policy(std::string service, address self, const admission_settings& settings)
      : request_policy(self, settings), service_(std::move(service)) {}
  ~relay_policy() override { close(dropped_request()); } // NOLINT(bugprone-exception-escape)

  void relay(submit_relay&& submission, instant now) override;
  void resume(request_id id, instant now) override;
  void receive(step_report heard, instant now) override;
  void expire(instant now) override;
  [[nodiscard]] std::optional<instant> next_deadline() const override;

private:
  /// How a request is put to an engine. Each objection of the engine's sets one more of these.
  struct request_form {
    /// It is the chat completion of the request's `chat_bridge`.
    bool bridged = false;
    /// The chat completion has no limit on its reply.
    bool unlimited = false;
    /// `max_completion_tokens` is not copied to `max_tokens`.
    bool one_limit = false;
    /// A stream is not asked for its usage unless the client has asked.
    bool uncounted = false;
  };

  struct relay_attempt {
    lease_id lease = 0;
    engine_response response;
    std::uint32_t credit = 0;
    /// The time of the grant, or of the engine's last bytes.
    instant heard;
    /// Whether the engine was sent a `max_tokens` that is not the client's own.
    bool copied_limit = false;
    /// Whether it was asked for usage that the client is not to see.
    bool added_usage = false;
    /// Whether it is answering a question of the `reply_continuation`.
    bool is_checking = false;
    request_form form;
    engine_identity identity;
    /// The refusal of the engine before this one.
    std::optional<net::outgoing_response> earlier_refusal;
  };

  struct request_state {
    submit_relay submission;
    request_size size;
    relay_attempt current;
    /// The engines that have turned it away.
    std::set<address> avoid;
    std::uint32_t failures = 0;
    /// The last engine's "full" or 5xx, until another engine is given the request.
    std::optional<net::outgoing_response> refusal;
    /// The engines that answered 5xx. They are at fault only if another engine can do the request.
    std::vector<ban> suspects;
    /// When the search for another engine ends, after a refusal or a break.
    instant search_due;
    /// A lease that is being sought while the engine at work is stalled, or 0.
    lease_id standby = 0;
    /// Whether the client has been sent the start of a stream.
    bool has_begun = false;
    /// Set for a stream whose engine is known well enough to have a successor.
    std::unique_ptr<reply_continuation> continuation;
    /// Why the stream has broken off, until a successor has sent more of it.
    std::string break_reason;
    token_usage usage;
    bool reader_behind = false;
    /// Its part of `bridged_bytes_`.
    std::uint64_t bridged_bytes = 0;
  };

  void send(const lease_grant& grant, instant now) override;
  void retry(const attempt_loss& loss, instant now) override;
  void time_out(admission::expiry late, instant now) override;
  void fail(request_id id, const request_failure& failure) override;
  void remove(request_id id) override;

  lease_id seek_engine(const request_state& state, bool needs_another);
  void begin(request_state& state);
  void end_search_at(request_state& state, std::optional<instant> due);
  void post(request_state& state, instant now);
  void post(request_state& state, upstream_query request, instant now);
  void blame_suspects(request_state& state);
  void note_start(request_state& state);
  void end_stream(request_state& state);
  static void count(request_state& state);
  void learn(const request_state& state, instant now);
  void end_attempt(request_state& state, lease_outcome outcome);
  void advance(request_state& state, const relay_update& update, instant now);
  void conclude(request_state& state, const relay_update& update, instant now);
  void conclude_whole(request_state& state, instant now);
  [[nodiscard]] address engine_of(const request_state& state) const {
    return attempts_.instance_of(state.current.lease);
  }
  /// The request's bridge, if the engine at work was sent its chat completion.
  static chat_bridge* bridge_of(const request_state& state) {
    return state.current.form.bridged ? state.submission.bridge.get() : nullptr;
  }
  static net::outgoing_response for_client(const request_state& state,
                                           net::outgoing_response whole);
  static void pass_on(request_state& state, std::string events);
  static void pass_on_written(request_state& state, std::string events);
  void top_up(request_state& state);
  void answer(request_state& state, net::outgoing_response response);

  // These move a request that an engine is at work on, and are in relay_moves.cpp.
  void seek_standby(request_state& state);
  void drop_standby(request_state& state);
  [[nodiscard]] bool move_to_standby(request_state& state);
  [[nodiscard]] bool leave_stream(request_state& state, const std::string& reason, bool may_retry);
  void ask_successor(request_state& state, instant now);
  void advance_check(request_state& state, const relay_update& update, instant now);
  void pass_over(request_state& state, std::string reason, instant now);
  void break_off(request_state& state);

  std::string service_;
  std::map<request_id, request_state> requests_;
  std::map<lease_id, request_id> by_lease_;
  std::set<std::pair<instant, request_id>> searches_due_;
  /// The engines that have refused a request with both limits, as OpenAI and Azure do, and then
  /// accepted it as it was written.
  std::set<address> refuses_both_limits_;
  /// The engines that have refused a stream that asked for usage, and then accepted it without;
  /// and those that have proved to be a llama-server behind a proxy.
  std::set<address> not_asked_for_usage_;
  /// The engines that have lacked a route and then accepted a chat completion, and until when.
  std::map<std::pair<address, std::string>, instant> lacks_route_;
  std::uint64_t bridged_bytes_ = 0;
};

} // namespace troupe
