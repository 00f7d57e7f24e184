#pragma once

#include "actors/dispatcher/generation.hpp"
#include "actors/dispatcher/request_policy.hpp"

namespace troupe {

/// A language model's requests: their choices, their credit, and their replay.
class generation_policy final : public request_policy {
public:
  /// The tokens that an instance may make beyond those that the reader has taken.
  static constexpr std::uint32_t credit_window = 256;
  /// The limit on the `copied_bytes` of all its requests together.
  static constexpr std::uint64_t max_copied_bytes = 1 << 30;
  /// The last part of that limit is kept for requests that copy no more than `small_copies`.
  static constexpr std::uint64_t kept_copied_bytes = 64 << 20;
  static constexpr std::uint64_t small_copies = 1 << 20;

  /// `tokens` must outlive it.
  generation_policy(address self, const admission_settings& settings, const tokenizer& tokens)
      : request_policy(self, settings), tokenizer_(&tokens) {}

  void generate(submit_request&& submission, instant now) override;
  void resume(request_id id, instant now) override;
  void receive(step_report report, instant now) override;

private:
  struct choice_state {
    generation reply;
    /// The lease of the attempt under way, or 0.
    lease_id lease = 0;
    /// The credit that its instance has been given; 0 while it has none.
    std::uint32_t credit = 0;
    std::uint32_t attempts = 0;
    std::uint32_t failures = 0;
    std::optional<std::string> precision;
    /// Whether an instance has given it back for no fault, as one does that needs its room.
    bool was_evicted = false;
  };

  struct request_state {
    submit_request submission;
    std::vector<choice_state> choices;
    std::size_t unfinished = 0;
    token_usage usage;
    instant* last_progress = nullptr;
    bool has_first_token = false;
    bool reader_behind = false;
    /// The last report whose step has been counted for it.
    std::uint64_t timed_report = 0;
  };

  /// One attempt at one choice.
  struct choice_attempt {
    request_state* state = nullptr;
    std::uint32_t choice = 0;
    /// Updates from the decode instance, whose packets can overtake the first token.
    std::vector<sequence_update> early;
    bool has_first_token = false;
    /// The name of each stage's node, and last the decode instance's.
    std::vector<std::string> nodes;
  };

  void send(const lease_grant& grant, instant now) override;
  void retry(const attempt_loss& loss, instant now) override;
  void time_out(admission::expiry late, instant now) override;
  void fail(request_id id, const request_failure& failure) override;
  void remove(request_id id) override;

  void begin(request_state& state, std::uint32_t choice);
  void follow(address from, sequence_update update, instant now);
  void advance(request_state& state, std::uint32_t choice, std::vector<scored_token> tokens);
  void top_up(choice_state& choice);
  void end_attempt(choice_state& choice, lease_outcome outcome);
  void finish_if_done(const request_state& state);

  const tokenizer* tokenizer_;
  std::uint64_t copied_bytes_ = 0;
  std::uint64_t reports_ = 0;
  std::unordered_map<request_id, request_state> requests_;
  std::unordered_map<lease_id, choice_attempt> by_lease_;
};

} // namespace troupe
