#pragma once

#include "net/cluster/descriptor.hpp"
#include "net/sockets.hpp"
#include "net/tls.hpp"

#include <array>

namespace troupe::net::sockets {

/// Carries bytes between a TLS connection and one end of a socket pair, so that the holder of the
/// other end needs no TLS. Each direction reads only once it has written what it read before.
class tls_relay : public std::enable_shared_from_this<tls_relay> {
public:
  tls_relay(tcp_socket remote, tls_session session, descriptor local, std::string received)
      : remote_(std::move(remote)), local_(remote_.get_executor(), tcp::v4(), local.release()),
        session_(std::move(session)), inbound_(std::move(received)) {}

  void start() {
    // An outward write that a frozen peer holds up would never notice that the local end is gone.
    local_.async_wait(tcp::socket::wait_error,
                      [self = shared_from_this()](error_code) { self->close(); });
    pass_inward(true);
    read_local();
  }

private:
  void read_remote() {
    remote_.async_read_some(asio::buffer(from_remote_), [self = shared_from_this()](
                                                            error_code error, std::size_t size) {
      self->inbound_.clear();
      self->pass_inward(!error &&
                        self->session_.receive({self->from_remote_.data(), size}, self->inbound_));
    });
  }

  void pass_inward(bool more) {
    asio::async_write(local_, asio::buffer(inbound_),
                      [self = shared_from_this(), more](error_code error, std::size_t) {
                        if (more && !error)
                          self->read_remote();
                        else
                          self->close();
                      });
  }

  void read_local() {
    local_.async_read_some(asio::buffer(from_local_),
                           [self = shared_from_this()](error_code error, std::size_t size) {
                             if (error)
                               self->session_.finish();
                             else
                               self->session_.send({self->from_local_.data(), size});
                             self->pass_outward(!error);
                           });
  }

  /// A failure here closes nothing: the other direction meets it after the peer's last bytes.
  void pass_outward(bool more) {
    outbound_ = session_.take_output();
    asio::async_write(remote_, asio::buffer(outbound_),
                      [self = shared_from_this(), more](error_code error, std::size_t) {
                        if (more && !error)
                          self->read_local();
                      });
  }

  void close() {
    error_code ignored;
    std::ignore = remote_.close(ignored);
    std::ignore = local_.close(ignored);
  }

  tcp_socket remote_;
  /// The local end is only read, written and closed, so it shares the other's type and code.
  tcp_socket local_;
  tls_session session_;
  std::string inbound_;
  std::string outbound_;
  std::array<char, 32 << 10> from_remote_;
  std::array<char, 32 << 10> from_local_;
};

} // namespace troupe::net::sockets
