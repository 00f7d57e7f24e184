#pragma once

#include "base/units.hpp"
#include "messages/batches.hpp"
#include "messages/reply_markup.hpp"
#include "messages/tokens.hpp"
#include "messages/totals.hpp"
#include "net/server/http_exchange.hpp"

#include <memory>
#include <optional>
#include <span>

/// What a front door gives a dispatcher, and gets back. These never leave the node.
namespace troupe {

struct prompt {
  std::vector<token_id> tokens;
  std::uint32_t max_tokens = 0;
  /// The request set no limit that fits, so `max_tokens` says nothing of the reply's length.
  bool is_open_ended = false;
};

/// Choice number `p * choices + c` is reply c to prompt p.
struct generation_request {
  std::vector<prompt> prompts;
  std::uint32_t choices = 1;
  sampling_options sampling;
  std::vector<token_id> stop_tokens;
  /// Stop strings are looked for in the answer, and not in a thought or a call.
  std::vector<std::string> stop_strings;
  bool score_prompts = false;
  /// Whether a reply is a text of its own, as in a chat, or goes on from its prompt.
  bool starts_text = false;
  /// Special tokens that are spelled out in the text, such as one that opens a tool call.
  std::vector<token_id> shown_tokens;
  reply_markup markup;
  /// Stop strings that hold a special token or a tag, and are looked for in all that is written.
  std::vector<std::string> markup_stops;
  /// A digest of the request's `cache_salt`, or 0.
  std::uint64_t cache_salt = 0;
  /// Whether the answer must fit a `response_format`, so that a stop string can only cut it short.
  bool has_response_format = false;
};

/// Each reply takes its own prompt and sampling options to its instance. This is their size, less
/// one copy of each prompt, which the HTTP server has counted with the request's body.
std::uint64_t copied_bytes(const generation_request& request);

enum class finish_reason : std::uint8_t { none, stop, length, tool_calls };

/// The next part of one choice.
struct choice_delta {
  std::uint32_t choice = 0;
  /// The answer, in valid UTF-8. It lags behind `tokens` while it could start a stop string or a
  /// tag.
  std::string text;
  /// With `score_prompts`, the first delta scores every token of the prompt but its first.
  std::vector<scored_token> prompt_scores;
  std::vector<scored_token> tokens;
  finish_reason finish = finish_reason::none;
  std::string reasoning;
  /// A delta has at most one piece of each call, in order.
  std::vector<call_piece> calls;
  /// In the last delta, the stop string that ended the reply, if one did.
  std::string stop_string;
  /// How many of `tokens` were spent on the thought.
  std::uint32_t thought_tokens = 0;
};

struct token_usage {
  std::uint64_t prompt = 0;
  std::uint64_t completion = 0;
  std::uint64_t cached = 0;
  /// The part of `completion` that was thought.
  std::uint64_t thought = 0;
};

struct request_failure {
  enum class kind : std::uint8_t {
    queue_full,
    too_late,
    unavailable,
    internal,
    invalid,
    not_found
  };
  kind cause = kind::internal;
  std::string message;
  /// When to try again; zero if that would not help.
  duration retry_after{};

  [[nodiscard]] request_outcome outcome() const;
};

/// What a request is told when the actor that had it has ended.
request_failure dropped_request();

/// Where one request's answer goes. It is called from the dispatcher, so it never blocks. A sink
/// that is dropped with no answer must tell its reader so.
class request_sink {
public:
  request_sink() = default;
  request_sink(const request_sink&) = delete;
  request_sink& operator=(const request_sink&) = delete;
  virtual ~request_sink() = default;

  virtual void fail(const request_failure& failure) = 0;
  /// Steps that took this long have just ended some of the request's work.
  virtual void computed_for(duration) {}
};

/// Takes the events of a generated reply.
class reply_sink : public request_sink {
public:
  /// Returns false if the reader has fallen behind; a `resume_request` follows when it catches up.
  virtual bool deliver(const choice_delta& delta, const token_usage& so_far) = 0;
  /// The next deltas come from these nodes: those of a route, or the one that has taken over.
  virtual void served_by(std::span<const std::string>) {}
  virtual void finish(const token_usage& total) = 0;
};

/// Takes an upstream engine's response.
class relay_sink : public request_sink {
public:
  /// Passes on whole server-sent events, which make `total` so far. Returns as `deliver` does.
  virtual bool stream(std::string events, std::uint32_t total) = 0;
  virtual void end_stream() = 0;
  /// Gives the engines' count of the request's tokens, before its response ends.
  virtual void count(const token_usage&) {}
  /// Passes on a response that is no stream.
  virtual void respond(net::outgoing_response response) = 0;
};

/// Takes a batch service's answer.
class batch_sink : public request_sink {
public:
  /// Gives one result for each item, in order. With `fallback`, the request was shed, and each is
  /// the service's fallback value.
  virtual void finish(std::vector<item_result> results, bool fallback) = 0;
};

using request_id = std::uint64_t;

struct submit_request {
  request_id id = 0;
  generation_request request;
  std::shared_ptr<reply_sink> sink;
  /// The request's name in the logs, here and in the other submissions.
  std::string label;
};

class chat_bridge;

/// A request for an upstream engine's model, which is passed on as it came.
struct submit_relay {
  request_id id = 0;
  std::string path;
  std::string body;
  std::shared_ptr<relay_sink> sink;
  std::string label;
  /// If set, it makes the request a chat completion for an engine that lacks the route.
  std::shared_ptr<chat_bridge> bridge;
  /// Hashes of the prefixes of the prompt's text, in the manner of `prefix_hashes`.
  std::vector<std::uint64_t> prefixes;
};

struct submit_batch {
  request_id id = 0;
  /// There is at least one item.
  std::vector<batch_item> items;
  std::shared_ptr<batch_sink> sink;
  /// The caller's own limit, from arrival. Unlike the service's, it also ends work that has begun.
  std::optional<duration> deadline;
  std::string label;
};

/// A call to a user's function, over HTTP or from the program that the node is part of.
struct function_call {
  std::string service;
  /// Whether the items are bytes, or else JSON. Unset, this only asks whether a service of any
  /// kind can be called.
  std::optional<bool> raw;
  std::vector<std::string> items;
  std::optional<duration> deadline;
};

/// The program's side of a `function_call`.
class direct_caller : public batch_sink {
public:
  /// Works as for an HTTP client, but the events come from the caller's thread.
  virtual void watch(net::reader_events events) = 0;
};

struct direct_call {
  function_call call;
  std::shared_ptr<direct_caller> caller;
};

struct resume_request {
  request_id id = 0;
};

struct cancel_request {
  request_id id = 0;
};

} // namespace troupe
