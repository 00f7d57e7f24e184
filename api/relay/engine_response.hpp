#pragma once

#include "messages/packets.hpp"
#include "messages/replies.hpp"
#include "net/event_stream.hpp"
#include "net/server/http_exchange.hpp"

#include <optional>

namespace troupe {

/// Whether the status says that the engine is full, which is no fault.
constexpr bool says_full(unsigned status) {
  return status == 429 || status == 503;
}

/// 501 is how llama-server refuses a route that its model lacks. Redirects are never followed.
constexpr bool is_engine_fault(unsigned status) {
  return status / 100 != 2 && status / 100 != 4 && status != 501 && !says_full(status);
}

/// What a client is not shown of usage that it has not asked for.
enum class hidden_usage : std::uint8_t {
  none,
  /// The chunk that has only the usage.
  chunk,
  /// That chunk, and the blank `usage` that the asking has put into the others.
  chunk_and_blanks
};

/// One response of an upstream engine, turned into what the client may see: whole events or one
/// whole body, with the model under the name that it is served by.
class engine_response {
public:
  /// The limit on one event, or on a body that is not a stream.
  static constexpr std::size_t max_bytes = 64 << 20;

  explicit engine_response(std::string model, hidden_usage hidden = hidden_usage::none)
      : model_(std::move(model)), hidden_(hidden) {}

  /// Returns the events that are now due to the client. Those that precede the first token wait for
  /// it, so that until then another engine can take over unnoticed.
  std::string take(const relay_update& update);

  /// Whether it is a stream. One that opens with an error becomes a plain response of that status.
  [[nodiscard]] bool streamed() const { return streamed_; }
  /// Whether any of it has been returned for the client.
  [[nodiscard]] bool begun() const { return begun_; }
  /// Whether a stream has had the event that must be its last.
  [[nodiscard]] bool closed() const { return closed_; }
  /// Whether a stream that ended here would be a whole reply.
  [[nodiscard]] bool finished() const { return closed_ || finished_; }
  /// Whether a stream has reported an error of its own.
  [[nodiscard]] bool erred() const { return erred_; }
  /// Whether llama-server's `timings` were in the chunk that was hidden.
  [[nodiscard]] bool hid_timings() const { return hid_timings_; }
  [[nodiscard]] bool too_long() const {
    return unsent_.size() + event_.size() + lines_.unfinished().size() > max_bytes;
  }
  /// The HTTP status, which is 0 until the response has begun.
  [[nodiscard]] unsigned status() const { return status_; }
  /// The number of a stream's events so far.
  [[nodiscard]] std::uint32_t events() const { return events_; }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }
  /// The engine's counts so far, which are 0 until it gives any.
  [[nodiscard]] const token_usage& usage() const { return usage_; }
  /// The tokens of the prompt and the reply, by the engine's count or else by the number of events.
  [[nodiscard]] std::uint32_t tokens(std::uint32_t prompt_estimate) const {
    return usage_.prompt > 0 ? static_cast<std::uint32_t>(usage_.prompt + usage_.completion)
                             : prompt_estimate + events_;
  }

  /// Gives up a response that is not a stream, once it has ended.
  net::outgoing_response take_whole();

private:
  void read_lines(std::string_view bytes);
  void add_data(std::string_view data);
  void end_event();

  std::string model_;
  hidden_usage hidden_;
  unsigned status_ = 0;
  std::string content_type_;
  std::string retry_after_;
  std::uint64_t bytes_received_ = 0;
  /// The body so far; of a stream, its whole events that have not been returned.
  std::string unsent_;
  /// The event that is being read: its whole lines, its data alone, and its unfinished line.
  std::string event_;
  std::string data_;
  net::event_line_reader lines_;
  std::uint32_t events_ = 0;
  token_usage usage_;
  bool streamed_ = false;
  bool begun_ = false;
  bool finished_ = false;
  bool closed_ = false;
  bool erred_ = false;
  bool hid_timings_ = false;
};

} // namespace troupe
