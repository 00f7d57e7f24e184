#include "tests/net/mock_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

namespace troupe::test {
namespace {

mock_request read_request(int socket) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n") && recv(socket, &c, 1, 0) == 1;)
    head += c;
  std::erase(head, '\r');
  std::istringstream lines(head);
  mock_request request;
  std::string name;
  lines >> request.method >> request.path >> name;
  while (std::getline(lines >> std::ws, name, ':')) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    std::getline(lines >> std::ws, request.headers[name]);
  }
  if (request.headers.contains("content-length"))
    request.body.resize(std::stoul(request.headers["content-length"]));
  if (!request.body.empty())
    recv(socket, request.body.data(), request.body.size(), MSG_WAITALL);
  return request;
}

} // namespace

void mock_exchange::reply(int status, header_map headers, const std::string& body) const {
  headers["Content-Length"] = std::to_string(body.size());
  send_head(status, headers);
  if (request.method != "HEAD")
    send(body);
}

void mock_exchange::send_head(int status, const header_map& headers) const {
  std::ostringstream head;
  head << "HTTP/1.1 " << status << " Mock\r\nConnection: close\r\n";
  for (const auto& [name, value] : headers)
    head << name << ": " << value << "\r\n";
  send(head.str() + "\r\n");
}

void mock_exchange::send(const std::string& bytes) const {
  ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void mock_exchange::wait_for_hang_up() const {
  char c = 0;
  recv(socket_, &c, 1, 0);
}

mock_server::mock_server(std::function<void(mock_exchange&)> handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (listener_ < 0 || bind(listener_, generic, size) != 0 || listen(listener_, SOMAXCONN) != 0 ||
      getsockname(listener_, generic, &size) != 0)
    throw std::runtime_error("cannot listen on the loopback interface");
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  acceptor_ = std::thread([this] {
    std::vector<std::jthread> connections;
    for (int socket = 0; (socket = accept(listener_, nullptr, nullptr)) >= 0;)
      connections.emplace_back([this, socket] { serve(socket); });
  });
}

mock_server::~mock_server() {
  stop_listening();
  acceptor_.join();
  close(listener_);
}

std::vector<mock_request> mock_server::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void mock_server::stop_listening() const {
  shutdown(listener_, SHUT_RDWR);
}

void mock_server::serve(int socket) {
  mock_exchange exchange(socket, read_request(socket));
  if (!exchange.request.method.empty()) {
    {
      const std::scoped_lock lock(mutex_);
      requests_.push_back(exchange.request);
    }
    handler_(exchange);
  }
  close(socket);
}

} // namespace troupe::test
