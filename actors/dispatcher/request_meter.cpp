#include "actors/dispatcher/request_meter.hpp"

#include "base/log.hpp"

#include <algorithm>
#include <type_traits>

namespace troupe {

/// One request, from its arrival. It is counted and logged when it ends, or else when it is
/// dropped.
class request_meter::reading {
public:
  reading(request_meter& meter, std::string label, bool sees_steps)
      : meter_(meter), label_(std::move(label)), arrival_(meter.now_), computed_until_(arrival_),
        sees_steps_(sees_steps) {
    ++totals().open_requests;
  }
  reading(const reading&) = delete;
  reading& operator=(const reading&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): it throws only when memory has run out.
  ~reading() { end(meter_.closed_ ? request_outcome::unavailable : request_outcome::cancelled); }

  /// Times a token of the reply whose previous one came at `last`.
  void note_token(std::optional<instant>& last) {
    if (last)
      totals().token_gap.add(latency_bounds, microseconds_since(*last));
    last = meter_.now_;
    if (!first_token_) {
      first_token_ = meter_.now_ - arrival_;
      totals().first_token.add(latency_bounds, microseconds_since(arrival_));
    }
  }

  /// Steps that overlap, on several instances or stages, count once. Only their length is known, so
  /// each is taken to follow the last, and to have ended at most `report_delay` ago.
  void note_steps(duration time) {
    constexpr duration report_delay = std::chrono::milliseconds(250);
    const instant now = meter_.now_;
    time = std::clamp(time, duration::zero(), now - arrival_);
    const instant start = std::max(computed_until_, now - time - report_delay);
    computed_until_ = std::min(start + time, now);
    computing_ += computed_until_ - start;
  }

  void note_usage(const token_usage& so_far) {
    totals().prompt_tokens += so_far.prompt - usage_.prompt;
    totals().cached_tokens += so_far.cached - usage_.cached;
    totals().completion_tokens += so_far.completion - usage_.completion;
    usage_ = so_far;
  }

  void note_nodes(std::span<const std::string> names) {
    for (const std::string& name : names)
      if (std::ranges::find(nodes_, name) == nodes_.end())
        nodes_.push_back(name);
  }

  void end(request_outcome outcome) {
    if (std::exchange(ended_, true))
      return;
    --totals().open_requests;
    ++totals().outcomes[outcome];
    if (outcome == request_outcome::ok)
      totals().whole_request.add(latency_bounds, microseconds_since(arrival_));
    if (has_times()) {
      totals().computing.add(latency_bounds, microseconds_in(computing_));
      totals().waiting.add(latency_bounds, microseconds_in(waiting()));
    }
    const auto level =
        outcome == request_outcome::failed ? spdlog::level::warn : spdlog::level::info;
    if (!label_.empty() && spdlog::should_log(level))
      log_request(level, label_, "{}: {} after {}{}", meter_.service_, name_of(outcome),
                  format_duration(meter_.now_ - arrival_), details());
  }

private:
  service_totals& totals() { return meter_.totals_; }

  static std::uint64_t microseconds_in(duration time) {
    return std::chrono::ceil<std::chrono::microseconds>(time).count();
  }
  [[nodiscard]] std::uint64_t microseconds_since(instant start) const {
    return microseconds_in(meter_.now_ - start);
  }

  [[nodiscard]] bool has_times() const { return sees_steps_ && meter_.now_ > arrival_; }
  [[nodiscard]] duration waiting() const { return meter_.now_ - arrival_ - computing_; }

  [[nodiscard]] std::string details() const {
    std::string text;
    if (has_times())
      text += fmt::format(" ({} waiting, {} computing)", format_duration(waiting()),
                          format_duration(computing_));
    if (first_token_)
      text += ", first token after " + format_duration(*first_token_);
    if (usage_.prompt > 0)
      text += fmt::format("; {} tokens in ({} cached), {} out", usage_.prompt, usage_.cached,
                          usage_.completion);
    if (!nodes_.empty())
      text += fmt::format("; served by {}", fmt::join(nodes_, ", "));
    return text;
  }

  request_meter& meter_;
  std::string label_;
  instant arrival_;
  instant computed_until_;
  duration computing_{};
  /// An upstream engine does not say when it computes.
  bool sees_steps_;
  std::optional<duration> first_token_;
  token_usage usage_;
  std::vector<std::string> nodes_;
  bool ended_ = false;
};

namespace {

/// Stands in for a client's sink of any kind.
template <class Sink>
class metered : public Sink {
public:
  template <class Submission>
  metered(request_meter& meter, Submission& submission)
      : client_(std::move(submission.sink)),
        reading_(meter, submission.label, !std::is_same_v<Sink, relay_sink>) {}

  void fail(const request_failure& failure) final {
    client_->fail(failure);
    reading_.end(failure.outcome());
  }

  void computed_for(duration time) final { reading_.note_steps(time); }

protected:
  std::shared_ptr<Sink> client_;
  request_meter::reading reading_;
};

class metered_reply final : public metered<reply_sink> {
public:
  metered_reply(request_meter& meter, submit_request& submission)
      : metered(meter, submission),
        last_tokens_(submission.request.prompts.size() * submission.request.choices) {}

  bool deliver(const choice_delta& delta, const token_usage& so_far) override {
    if (!delta.tokens.empty())
      reading_.note_token(last_tokens_[delta.choice]);
    reading_.note_usage(so_far);
    return client_->deliver(delta, so_far);
  }

  void served_by(std::span<const std::string> nodes) override {
    reading_.note_nodes(nodes);
    client_->served_by(nodes);
  }

  void finish(const token_usage& total) override {
    client_->finish(total);
    reading_.end(request_outcome::ok);
  }

private:
  std::vector<std::optional<instant>> last_tokens_;
};

class metered_batch final : public metered<batch_sink> {
public:
  using metered::metered;

  void finish(std::vector<item_result> results, bool fallback) override {
    const auto failed = std::ranges::find_if(
        results, [](const item_result& each) { return !each.failure.empty(); });
    request_outcome outcome = fallback ? request_outcome::fallback : request_outcome::ok;
    if (failed != results.end())
      outcome = failed->invalid ? request_outcome::invalid : request_outcome::failed;
    client_->finish(std::move(results), fallback);
    reading_.end(outcome);
  }
};

/// An upstream engine's tokens cannot be seen, so each part of its stream is timed as one.
class metered_relay final : public metered<relay_sink> {
public:
  using metered::metered;

  bool stream(std::string events, std::uint32_t total) override {
    reading_.note_token(last_part_);
    return client_->stream(std::move(events), total);
  }

  void count(const token_usage& so_far) override { reading_.note_usage(so_far); }

  void end_stream() override {
    client_->end_stream();
    reading_.end(request_outcome::ok);
  }

  void respond(net::outgoing_response response) override {
    const request_outcome outcome = outcome_of_status(response.status);
    client_->respond(std::move(response));
    reading_.end(outcome);
  }

private:
  std::optional<instant> last_part_;
};

} // namespace

void request_meter::watch(submit_request& submission) {
  submission.sink = std::make_shared<metered_reply>(*this, submission);
}

void request_meter::watch(submit_relay& submission) {
  submission.sink = std::make_shared<metered_relay>(*this, submission);
}

void request_meter::watch(submit_batch& submission) {
  submission.sink = std::make_shared<metered_batch>(*this, submission);
}

void request_meter::note(const failover& lost) {
  ++totals_.failovers;
  log_request(spdlog::level::warn, lost.label, "{}: an instance failed under it: {}", service_,
              lost.reason);
}

} // namespace troupe
