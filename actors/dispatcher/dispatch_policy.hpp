#pragma once

#include "actors/dispatcher/admission.hpp"
#include "actors/dispatcher/generation.hpp"
#include "messages/leases.hpp"

#include <functional>
#include <map>
#include <unordered_map>

namespace troupe {

/// What the events so far require the dispatcher to send.
struct dispatch_decisions {
  lease_changes leases;
  std::map<address, orders> mail;
};

/// One service's requests, from arrival to answer: admission, deadlines, credit and replay.
class dispatch_policy {
public:
  /// Tokens that an instance may make beyond those that the reader has taken.
  static constexpr std::uint32_t credit_window = 256;

  /// `tokens` must outlive it.
  dispatch_policy(address self, const admission_settings& settings, const tokenizer& tokens);

  void submit(submit_request submission, instant now);
  void resume(request_id id, instant now);
  void cancel(request_id id);

  void start(const lease_grant& grant);
  void receive(step_report report, instant now);
  /// Replays elsewhere the sequences of the instances that `lost` covers. If they never `began`
  /// there, that does not count against them.
  void lose_instance(address lost, bool began = true);
  /// Replays every sequence, since packets may have been lost.
  void lose_link();
  /// Asks again for the leases that a balancer which died had not granted.
  void lose_balancer();

  /// Fails every request, now and from now on.
  void close(const std::string& reason);
  void expire(instant now);
  /// `expire` need not be called before this.
  [[nodiscard]] std::optional<instant> next_deadline() const { return admission_.next_deadline(); }
  [[nodiscard]] bool idle() const { return requests_.empty(); }

  dispatch_decisions take_decisions();

private:
  struct choice_state {
    generation reply;
    /// 0 unless an attempt is under way.
    lease_id lease = 0;
    /// What its instance has been given; 0 while it has none.
    std::uint32_t credit = 0;
    std::uint32_t attempts = 0;
    std::uint32_t failures = 0;
  };

  struct request_state {
    generation_request request;
    std::shared_ptr<reply_sink> sink;
    std::vector<choice_state> choices;
    std::size_t unfinished = 0;
    token_usage usage;
    instant* last_progress = nullptr;
    bool has_first_token = false;
    bool reader_behind = false;
  };

  struct attempt {
    request_id request = 0;
    request_state* state = nullptr;
    std::uint32_t choice = 0;
    std::optional<address> instance;
    bool has_first_token = false;
  };

  void begin(request_id id, request_state& state, std::uint32_t choice);
  void ask_for_lease(lease_id lease);
  void end_attempt(choice_state& choice, lease_outcome outcome, std::string reason = {});
  void replay(lease_id lease, lease_outcome outcome, const std::string& reason, bool counts);
  void advance(request_id id, request_state& state, std::uint32_t choice,
               std::vector<scored_token> tokens);
  void top_up(choice_state& choice);
  void finish_if_done(request_id id, const request_state& state);
  void fail(request_id id, const request_failure& failure);
  void remove(request_id id);
  [[nodiscard]] std::vector<lease_id>
  leases_where(const std::function<bool(const attempt&)>& test) const;
  orders& orders_for(address instance);

  address self_;
  admission admission_;
  const tokenizer* tokenizer_;
  std::optional<std::string> closed_;
  std::unordered_map<request_id, request_state> requests_;
  /// Looked up for every token. `leases_where` gives an order to go by.
  std::unordered_map<lease_id, attempt> attempts_;
  lease_id last_lease_;
  dispatch_decisions decisions_;
};

} // namespace troupe
