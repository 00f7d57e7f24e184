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

/// PEM files for https. Each may be empty.
struct tls_files {
  /// The only authorities to trust, in place of the system's.
  std::string authority;
  /// What the client shows of itself.
  std::string certificate;
  std::string key;
};

struct http_request {
  std::string method = "GET";
  std::string url;
  std::map<std::string, std::string> headers;
  std::string body;
  /// The token goes to the URL's own scheme, host and port, and to no other that a redirect names.
  std::string bearer_token;
  bool follow_redirects = true;
  duration connect_timeout = std::chrono::seconds(10);
  /// The longest wait for the reply's next byte.
  duration stall_timeout = std::chrono::seconds(60);
  tls_files tls;
};

struct http_head {
  int status = 0;
  /// The headers, by their names in lower case.
  std::map<std::string, std::string> headers;
  /// Where a redirect that was not followed leads, as a whole URL.
  std::string redirect_url;

  /// Returns a header's value, or an empty string if there is none.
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
  /// Is called once, before the body, for the reply that ends any chain of redirects.
  std::function<void(const http_head&)> on_head;
  std::function<void(std::string_view)> on_body;
  /// While this optional function returns true, the body is left unread, which holds the server
  /// back; the time still counts as a stall. Each poll() asks again.
  std::function<bool()> is_full;
};

/// Runs any number of transfers on the calling thread, and keeps connections open between them.
/// Honours the usual proxy variables, except for loopback, and CURL_CA_BUNDLE or SSL_CERT_FILE.
/// Destroying the client abandons its transfers.
class http_client {
public:
  /// Is told of a transfer's end: null for a whole reply, an http_error, or what the reader threw.
  using end_handler = std::function<void(std::exception_ptr)>;

  http_client();
  ~http_client();

  /// Begins a transfer, which poll() carries on. `on_end` may begin others. A stop request ends the
  /// transfer within a tenth of a second. Throws http_error if the request cannot be put in HTTP.
  void start(http_request request, http_reader reader, end_handler on_end,
             std::stop_token stop = {});

  /// Waits for the network, for `longest_wait` at most, and calls the handlers of what came.
  void poll(duration longest_wait);

  /// Cuts short the wait of the current poll(), or else the next. Any thread may call it.
  void wake();

  /// Runs one transfer to its end. Throws what its end handler would be given.
  void stream(http_request request, http_reader reader, std::stop_token stop = {});

  /// Runs one transfer as `stream` does, and returns its body of at most 64 MiB.
  http_response send(http_request request, std::stop_token stop = {});

private:
  struct state;
  std::unique_ptr<state> state_;
};

struct base_url {
  /// The URL with no slash at its end, so that a path may follow.
  std::string whole;
  /// The URL with no user name or password, fit to be shown.
  std::string shown;
};

/// Reads an http or https URL that has no query or fragment. Throws std::runtime_error, whose
/// message does not repeat the text, since that may hold a password.
base_url parse_base_url(const std::string& text);

/// Makes text one segment of a URL's path.
std::string escape_url_segment(std::string_view text);

} // namespace troupe::net
