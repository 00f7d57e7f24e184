#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace troupe::test {

using header_map = std::map<std::string, std::string>;

struct mock_request {
  std::string method;
  std::string path;
  /// By name in lower case.
  header_map headers;
  std::string body;
};

/// One request and the means to answer it. The connection closes when its handler returns.
class mock_exchange {
public:
  mock_exchange(int socket, mock_request received)
      : request(std::move(received)), socket_(socket) {}

  /// A whole reply; to HEAD, without the body.
  void reply(int status, header_map headers = {}, const std::string& body = "") const;
  void send_head(int status, const header_map& headers = {}) const;
  void send(const std::string& bytes) const;
  void wait_for_hang_up() const;

  mock_request request;

private:
  int socket_;
};

/// An HTTP server on a free loopback port, with a thread for each connection.
class mock_server {
public:
  explicit mock_server(std::function<void(mock_exchange&)> handler);
  mock_server(const mock_server&) = delete;
  mock_server& operator=(const mock_server&) = delete;
  ~mock_server();

  /// "http://127.0.0.1:PORT"
  [[nodiscard]] const std::string& url() const { return url_; }

  /// The requests since the last call.
  std::vector<mock_request> take_requests();

  /// Refuses connections from now on.
  void stop_listening() const;

private:
  void serve(int socket);

  std::function<void(mock_exchange&)> handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<mock_request> requests_;
  std::thread acceptor_;
};

} // namespace troupe::test
