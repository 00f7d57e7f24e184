#pragma once

#include <functional>
#include <string>
#include <vector>

namespace troupe::net {

struct incoming_request {
  std::string method;
  /// The path, without the query.
  std::string path;
  std::string body;
  std::string content_type;
  /// Its x-request-id, the client's own or a new one, which names it in every node's log.
  std::string label;
};

struct outgoing_response {
  unsigned status = 200;
  std::string body;
  std::string content_type = "application/json";
  /// Further headers, which must never come from a client's text.
  std::vector<std::pair<std::string, std::string>> headers;
};

/// What a response's writer hears of its client. Both functions are called on the server's thread.
struct reader_events {
  /// The client went away before the response ended.
  std::function<void()> left;
  /// All has been sent, after a `stream` that returned false.
  std::function<void()> caught_up;
};

/// One request, and the way to answer it: with one `respond`, or with `stream` up to its last part.
/// Any one thread at a time may use it, and no call blocks. If it is dropped unanswered, the client
/// gets a 503, or a stream that is visibly cut off.
class http_exchange {
public:
  http_exchange() = default;
  http_exchange(const http_exchange&) = delete;
  http_exchange& operator=(const http_exchange&) = delete;
  virtual ~http_exchange() = default;

  /// Gives the request up, so that a long reply does not hold its body.
  virtual incoming_request take_request() = 0;
  virtual void respond(outgoing_response response) = 0;
  /// The first call begins a 200 of server-sent events. Returns false if the client lags.
  virtual bool stream(std::string events, bool last) = 0;
  /// Asks to hear of the client. Another thread may call it while one is answering.
  virtual void watch(reader_events events) = 0;
};

} // namespace troupe::net
