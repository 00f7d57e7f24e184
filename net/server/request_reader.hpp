#pragma once

#include "net/server/byte_share.hpp"
#include "net/server/http_server.hpp"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace troupe::net {

/// Turns one connection's bytes into requests, one at a time and within the server's limits.
class request_reader {
public:
  using message = boost::beast::http::request<boost::beast::http::string_body>;

  struct refusal {
    unsigned status = 0;
    std::string cause;
  };

  struct progress {
    bool needs_more = false;
    /// Whether the headers have just ended.
    bool new_head = false;
    std::optional<refusal> refused;
  };

  request_reader(byte_total& held, std::size_t most_held)
      : most_held_(most_held), request_share_(held), input_share_(held) {}

  /// Where the connection appends what it receives.
  std::string& input() { return input_; }

  void begin() {
    head_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(http_server::max_header_bytes);
    parser_->body_limit(http_server::max_body_bytes);
  }

  /// Whether a request is being read: after `begin`, and before `take` or `abandon`.
  [[nodiscard]] bool reading() const { return parser_.has_value(); }
  [[nodiscard]] bool got_some() const { return parser_ && parser_->got_some(); }
  [[nodiscard]] bool done() const { return parser_->is_done(); }
  [[nodiscard]] bool awaits_body() const { return parser_ && parser_->is_header_done() && !done(); }
  [[nodiscard]] const message& head() const { return parser_->get(); }

  progress step() {
    namespace http = boost::beast::http;
    if (!parser_->got_some()) // Some clients follow a body with an empty line.
      consume(std::min(unread().find_first_not_of("\r\n"), unread().size()));
    if (unread().empty())
      return {.needs_more = true};
    const bool had_head = parser_->is_header_done();
    boost::system::error_code error;
    const std::size_t parsed = parse(error);
    if (!had_head)
      head_bytes_ += parsed + field_bytes * std::ranges::count(unread().substr(0, parsed), '\n');
    consume(parsed);
    // Beast bounds neither a chunk's extensions nor the trailers.
    if (error == http::error::need_more && unread().size() <= http_server::max_header_bytes)
      return {.needs_more = true};
    if (error == http::error::body_limit)
      return {.refused = refusal{413, fmt::format("The request's body is over the limit of {} MiB.",
                                                  http_server::max_body_bytes >> 20)}};
    if (error == http::error::header_limit || error == http::error::need_more)
      return {.refused =
                  refusal{431, fmt::format("The request's headers are over the limit of {} KiB.",
                                           http_server::max_header_bytes >> 10)}};
    if (error)
      return {.refused =
                  refusal{400, fmt::format("The request is not HTTP: {}.", error.message())}};
    return {.new_head = !had_head};
  }

  /// A body counts in full once its length is known, so that one which is begun can be finished.
  [[nodiscard]] bool find_room_for_request() {
    const std::size_t body = parser_->content_length().value_or(head().body().size());
    return find_room(request_share_, body + (head_bytes_ > slight_bytes ? head_bytes_ : 0));
  }

  /// Counts unfinished headers, and what a client sends before its last request is answered.
  [[nodiscard]] bool find_room_for_input() {
    const bool in_head = parser_ && !parser_->is_header_done();
    const std::size_t bytes = unread().size() + (in_head ? head_bytes_ : 0);
    return bytes <= http_server::max_body_bytes &&
           find_room(input_share_, bytes > slight_bytes ? bytes : 0);
  }

  std::pair<message, byte_share> take() {
    std::pair taken(parser_->release(), std::move(request_share_));
    parser_.reset();
    return taken;
  }

  void abandon() {
    parser_.reset();
    request_share_.set(0);
    consume(unread().size());
  }

private:
  /// Any connection may keep this much, so that a GET is answered however full the server is.
  static constexpr std::size_t slight_bytes = 4 << 10;
  /// What a parsed header takes beyond its text.
  static constexpr std::size_t field_bytes = 80;

  std::size_t parse(boost::system::error_code& error) {
    try {
      return parser_->put(boost::asio::buffer(unread()), error);
    } catch (const std::length_error&) { // A trailer that is too long for a field.
      error = boost::beast::http::error::header_limit;
      return 0;
    }
  }

  /// The last eighth is kept for small requests, so that a few large ones cannot shut all out.
  [[nodiscard]] bool find_room(byte_share& share, std::size_t bytes) const {
    const bool small = bytes <= most_held_ / 512;
    return share.try_set(bytes, small ? most_held_ : most_held_ - most_held_ / 8);
  }

  [[nodiscard]] std::string_view unread() const { return std::string_view(input_).substr(read_); }

  /// Bytes move only once half of them are read, or many small chunks would cost their square.
  void consume(std::size_t bytes) {
    read_ += bytes;
    if (read_ * 2 < input_.size())
      return;
    input_.erase(0, std::exchange(read_, 0));
    if (!input_.empty())
      return;
    input_share_.set(0);
    if (input_.capacity() > slight_bytes)
      input_.shrink_to_fit();
  }

  std::optional<boost::beast::http::request_parser<boost::beast::http::string_body>> parser_;
  std::string input_;
  std::size_t read_ = 0;
  std::size_t head_bytes_ = 0;
  std::size_t most_held_;
  byte_share request_share_;
  byte_share input_share_;
};

} // namespace troupe::net
