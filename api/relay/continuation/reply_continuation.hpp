#pragma once

#include "api/relay/continuation/native_splice.hpp"
#include "api/relay/continuation/prefill_check.hpp"
#include "api/relay/continuation/reply_seam.hpp"

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// One streamed reply that another engine could go on with. It follows what the client is sent.
/// When the engine is lost, it checks a successor, writes its request, and joins its stream to the
/// first.
class reply_continuation {
public:
  /// `request` is the reply's completion or chat completion. If the engine was asked in the
  /// client's own protocol instead, `unused_bridge` is that request's.
  reply_continuation(engine_identity engine, upstream_query request, chat_bridge* unused_bridge);

  /// The identity that a successor must have.
  [[nodiscard]] const engine_identity& engine() const { return engine_; }

  /// Takes whole events of the engine at work, and returns those to pass on.
  std::string take(std::string_view events);
  /// Set if that engine can do no more, though it has not been lost: why, for the log.
  [[nodiscard]] std::optional<std::string> interruption() const;
  /// The message of an engine's error that was kept from the client, if no text has come since.
  [[nodiscard]] const std::string& engine_error() const { return engine_error_; }
  /// Whether the reply has been ended without the engine.
  [[nodiscard]] bool has_ended() const { return seam_ && seam_->has_ended(); }

  /// Whether the request, and the reply so far, allow another engine to go on.
  [[nodiscard]] bool is_safe() const;
  /// Gives up the engine at work. Returns whether to seek a successor.
  [[nodiscard]] bool leave_engine();

  /// What to ask the successor next, before it is trusted with the reply.
  [[nodiscard]] std::optional<upstream_query> question() const;
  /// Takes the body of its answer. Returns false if the successor will not do.
  [[nodiscard]] bool take_answer(std::string_view body);
  /// Once there are no more questions: the request for the rest, unless the limit leaves none.
  [[nodiscard]] std::optional<upstream_query> rest() const;
  /// The events that end a reply whose limit leaves no rest.
  std::string end_at_limit() { return seam_->end("length"); }

  /// Takes events that the request's bridge has written, and returns them for the client.
  std::string after_bridge(std::string events);
  /// Takes the counts of the engine at work, and returns those of the whole reply.
  [[nodiscard]] token_usage whole_usage(const token_usage& counted) const;

private:
  [[nodiscard]] bool is_chat() const { return request_.path != "/v1/completions"; }
  [[nodiscard]] boost::json::object original() const;

  engine_identity engine_;
  upstream_query request_;
  chat_bridge* unused_bridge_;
  sent_reply sent_;
  std::string engine_error_;
  bool has_erred_ = false;
  std::optional<native_splice> splice_;
  /// A successor has first the one, and then the other.
  std::optional<prefill_check> check_;
  std::optional<reply_seam> seam_;
  std::uint64_t sent_tokens_ = 0;
};

} // namespace troupe
