#pragma once

#include "actors/dispatcher/admission.hpp"
#include "actors/dispatcher/generation.hpp"
#include "actors/dispatcher/request_policy.hpp"

#include <functional>
#include <unordered_map>

namespace troupe {

/// A language model's requests: admission, deadlines, credit and replay.
class dispatch_policy final : public request_policy {
public:
  /// Tokens that an instance may make beyond those that the reader has taken.
  static constexpr std::uint32_t credit_window = 256;
  /// The `copied_bytes` of all its requests together.
  static constexpr std::uint64_t max_copied_bytes = 1 << 30;

  /// `tokens` must outlive it.
  dispatch_policy(address self, const admission_settings& settings, const tokenizer& tokens);

  void generate(submit_request submission, instant now) override;
  void resume(request_id id, instant now) override;
  void cancel(request_id id) override;
  void start(const lease_grant& grant, instant now) override;
  void receive(step_report report, instant now) override;
  void lose_instances(address lost, bool bounced, instant now) override;
  void lose_link(instant now) override;
  void lose_balancer() override;
  void close(const std::string& reason) override;
  void expire(instant now) override;
  [[nodiscard]] std::optional<instant> next_deadline() const override {
    return admission_.next_deadline();
  }
  [[nodiscard]] bool idle() const override { return requests_.empty(); }

private:
  struct choice_state {
    generation reply;
    /// 0 unless an attempt is under way.
    lease_id lease = 0;
    /// What its instance has been given; 0 while it has none.
    std::uint32_t credit = 0;
    std::uint32_t attempts = 0;
    std::uint32_t failures = 0;
    std::optional<std::string> precision;
  };

  struct request_state {
    generation_request request;
    std::shared_ptr<reply_sink> sink;
    std::string label;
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
    /// Empty until it is granted. The first takes credit, and passes a cancellation on.
    route stages;
    /// Set until it has taken the sequence over.
    address decode_instance;
    /// From the decode instance, whose packets can overtake the first token.
    std::vector<sequence_update> early;
    bool has_first_token = false;
    /// As in `lease_grant`.
    std::vector<std::string> nodes;
  };

  void begin(request_id id, request_state& state, std::uint32_t choice);
  void ask_for_lease(lease_id lease);
  void follow(address from, sequence_update update, instant now);
  void end_attempt(choice_state& choice, lease_end ending);
  void replay(const lease_end& ending, bool counts);
  void advance(request_id id, request_state& state, std::uint32_t choice,
               std::vector<scored_token> tokens);
  void top_up(choice_state& choice);
  void finish_if_done(request_id id, const request_state& state);
  void fail(request_id id, const request_failure& failure);
  void remove(request_id id);
  [[nodiscard]] std::vector<lease_id>
  leases_where(const std::function<bool(const attempt&)>& test) const;

  admission admission_;
  const tokenizer* tokenizer_;
  std::optional<std::string> closed_;
  std::uint64_t copied_bytes_ = 0;
  std::unordered_map<request_id, request_state> requests_;
  /// Looked up for every token. `leases_where` gives an order to go by.
  std::unordered_map<lease_id, attempt> attempts_;
};

} // namespace troupe
