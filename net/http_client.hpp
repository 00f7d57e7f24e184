#pragma once

#include "base/units.hpp"

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>

namespace troupe::net {

struct http_request {
  std::string method = "GET";
  std::string url;
  std::map<std::string, std::string> headers;
  std::string body;
  /// Sent to the URL's own scheme, host and port, and to no other that a redirect names.
  std::string bearer_token;
  bool follow_redirects = true;
  duration connect_timeout = std::chrono::seconds(10);
  /// The longest wait for the reply's next byte.
  duration stall_timeout = std::chrono::seconds(60);
};

struct http_head {
  int status = 0;
  /// By name in lower case.
  std::map<std::string, std::string> headers;
  /// Where a redirect that was not followed leads, as a whole URL.
  std::string redirect_url;

  /// Empty if there is no such header.
  [[nodiscard]] std::string header(const std::string& lower_case_name) const;
};

struct http_response : http_head {
  std::string body;
};

/// No whole reply came. A reply with an error status is not such a failure.
class http_error : public std::runtime_error {
public:
  http_error(const std::string& message, bool transient)
      : std::runtime_error(message), transient_(transient) {}

  /// Whether trying again may help: it may after a lost connection, not after a bad certificate.
  [[nodiscard]] bool transient() const { return transient_; }

private:
  bool transient_;
};

/// Takes one reply as it arrives. Either function may throw to end the transfer; neither may call
/// the client.
struct http_reader {
  /// Called once, before the body, for the reply that ends any chain of redirects.
  std::function<void(const http_head&)> on_head;
  std::function<void(std::string_view)> on_body;
};

/// Runs any number of transfers on the calling thread, and keeps connections open between them.
/// Honours the usual proxy variables, and CURL_CA_BUNDLE or SSL_CERT_FILE. Destroying the client
/// abandons its transfers.
class http_client {
public:
  /// Given null after a whole reply; else an http_error, or what the reader threw.
  using end_handler = std::function<void(std::exception_ptr)>;

  http_client();
  ~http_client();

  /// Begins a transfer, which poll() carries on. `on_end` may begin others. A stop request ends the
  /// transfer within a tenth of a second. Throws http_error if the request cannot be put in HTTP.
  void start(http_request request, http_reader reader, end_handler on_end,
             std::stop_token stop = {});

  /// Waits for the network, for `longest_wait` at most, and calls the handlers of what came.
  void poll(duration longest_wait);

  /// Runs one transfer to its end. Throws what its end handler would be given.
  void stream(http_request request, http_reader reader, std::stop_token stop = {});

  /// Likewise, for a body of at most 64 MiB.
  http_response send(http_request request, std::stop_token stop = {});

private:
  struct state;
  std::unique_ptr<state> state_;
};

/// Makes text one segment of a URL's path.
std::string escape_url_segment(std::string_view text);

} // namespace troupe::net
