#pragma once

#include "net/cluster/cluster_network.hpp"
#include "net/cluster/tls_relay.hpp"

#include <optional>

namespace troupe::net::sockets {

/// Takes a new connection through the greetings and TLS, under a deadline. Until bytes come, it
/// holds neither a buffer nor a TLS session.
class handshake : public std::enable_shared_from_this<handshake> {
public:
  static constexpr std::chrono::seconds time_limit{4};

  handshake(tcp_socket socket, const std::optional<tls_context>& key, tls_session::role side,
            cluster_network::connected on_success, cluster_network::failed on_failure)
      : socket_(std::move(socket)), deadline_(socket_.get_executor()), key_(key), side_(side),
        on_success_(std::move(on_success)), on_failure_(std::move(on_failure)) {}

  void start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    remote_host_ = host_of(socket_.remote_endpoint(ignored).address());
    deadline_.expires_after(time_limit);
    deadline_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled)
        self->fail("it did not answer in time");
    });
    if (dialling())
      write(greeting(tls_session::role::client, key_.has_value()));
    await_bytes();
  }

  void fail(const std::string& reason) {
    if (!pending())
      return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    // A caller that never spoke, such as a port check, is not worth a word.
    if (dialling() || !received_greeting_.empty())
      on_failure_(reason);
  }

  [[nodiscard]] bool pending() const { return socket_.is_open(); }
  [[nodiscard]] bool greeted() const { return received_greeting_.size() == greeting_bytes; }

  static std::string host_of(const asio::ip::address& address) {
    if (address.is_v4())
      return address.to_string();
    return address.to_v6().is_v4_mapped()
               ? make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string()
               : "[" + address.to_string() + "]";
  }

private:
  static constexpr std::size_t greeting_bytes = 8;
  /// The limit on a handshake's bytes: several times what a handshake between two nodes takes.
  static constexpr std::size_t max_tls_bytes = 32 << 10;

  static std::string greeting(tls_session::role speaker, bool keyed) {
    return std::string("troupe") + (speaker == tls_session::role::client ? '?' : '!') +
           (keyed ? 'K' : 'P');
  }

  [[nodiscard]] bool dialling() const { return side_ == tls_session::role::client; }

  /// All that a handshake says fits the buffer of a new socket, so this never has to wait.
  void write(const std::string& bytes) {
    error_code error;
    if (pending() && asio::write(socket_, asio::buffer(bytes), error) != bytes.size())
      fail("it closed the connection");
  }

  void await_bytes() {
    if (pending())
      socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code) {
        self->read();
        self->await_bytes();
      });
  }

  void read() {
    std::array<char, 4096> bytes;
    // What follows a greeting without a key is for the next owner of the socket.
    const std::size_t wanted =
        greeted() ? bytes.size() : greeting_bytes - received_greeting_.size();
    error_code error;
    const std::size_t size = socket_.read_some(asio::buffer(bytes, wanted), error);
    if (error == asio::error::would_block)
      return;
    if (error)
      fail("it closed the connection");
    else if (greeted())
      continue_tls({bytes.data(), size});
    else if (received_greeting_.append(bytes.data(), size).size() == greeting_bytes)
      check_greeting();
  }

  void check_greeting() {
    const auto speaker = dialling() ? tls_session::role::server : tls_session::role::client;
    const bool keyed = received_greeting_ == greeting(speaker, true);
    if (!keyed && received_greeting_ != greeting(speaker, false)) {
      fail(received_greeting_.starts_with("HTTP/") ? "that is an HTTP port, not a cluster port"
                                                   : "it does not speak Troupe's cluster protocol");
      return;
    }
    if (!dialling())
      write(greeting(side_, key_.has_value()));
    if (keyed && !key_)
      fail("it has a cluster key and this node has none: give both the same --cluster-key");
    else if (!keyed && key_)
      fail("it has no cluster key and this node has one: give both the same --cluster-key");
    else if (!keyed && pending())
      succeed(descriptor(socket_.release()));
    else if (dialling())
      continue_tls({});
  }

  void continue_tls(std::string_view encrypted) {
    if (!session_)
      session_.emplace(*key_, side_);
    std::string plain;
    const bool alive = session_->receive(encrypted, plain);
    // In TLS 1.3 a client is done before the server has judged it, so it waits to be admitted.
    const bool admitted = dialling() ? !plain.empty() : alive && session_->established();
    if (admitted && dialling())
      plain.erase(0, 1);
    else if (admitted)
      session_->send("+");
    write(session_->take_output());
    tls_bytes_ += encrypted.size();
    if (admitted && pending())
      start_relay(std::move(plain));
    else if (!alive)
      fail(session_->key_refused()
               ? "it has a different cluster key: give both the same --cluster-key"
               : "the TLS handshake failed: " + session_->failure());
    else if (tls_bytes_ > max_tls_bytes)
      fail("its TLS handshake is too long");
  }

  void start_relay(std::string received) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      fail("this node cannot open a socket: " + std::generic_category().message(errno));
      return;
    }
    std::make_shared<tls_relay>(std::move(socket_), std::move(*session_), descriptor(ends[0]),
                                std::move(received))
        ->start();
    succeed(descriptor(ends[1]));
  }

  void succeed(descriptor plain) {
    deadline_.cancel();
    on_success_({std::move(plain), remote_host_});
  }

  tcp_socket socket_;
  timer deadline_;
  const std::optional<tls_context>& key_;
  tls_session::role side_;
  cluster_network::connected on_success_;
  cluster_network::failed on_failure_;
  std::string remote_host_;
  std::string received_greeting_;
  std::optional<tls_session> session_;
  std::size_t tls_bytes_ = 0;
};

} // namespace troupe::net::sockets
