#include "net/server/http_server.hpp"

#include "net/server/connection.hpp"

#include <boost/asio/executor_work_guard.hpp>
#include <spdlog/spdlog.h>

#include <sys/resource.h>

#include <thread>

namespace troupe::net {

using namespace serving;
using namespace std::chrono_literals;

namespace {

/// Chooses a limit that spares descriptors for surplus connections, the cluster and files.
std::size_t connection_limit(const http_limits& limits) {
  rlimit open_files{};
  getrlimit(RLIMIT_NOFILE, &open_files);
  const rlim_t reserve = std::min<rlim_t>(open_files.rlim_cur / 4, 1024);
  return std::min<rlim_t>((open_files.rlim_cur - reserve) / limits.descriptors_per_client,
                          limits.connections);
}

class posted_exchange final : public http_exchange {
public:
  posted_exchange(std::shared_ptr<connection> client, std::uint64_t number,
                  incoming_request request, byte_share share)
      : client_(std::move(client)), number_(number), request_(std::move(request)),
        share_(std::move(share)) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): posting throws only when memory has run out.
  ~posted_exchange() override {
    if (!ended_)
      client_->post([](connection& client) { client.abandon(); });
  }

  incoming_request take_request() override { return std::move(request_); }

  void respond(outgoing_response response) override {
    end();
    client_->post([whole = std::move(response)](connection& client) { client.respond(whole); });
  }

  bool stream(std::string events, bool last) override {
    if (last)
      end();
    const bool keeps_up = client_->reserve(events.size());
    client_->post([part = std::move(events), last, keeps_up](connection& client) {
      client.stream(part, last, !keeps_up);
    });
    return keeps_up;
  }

  void watch(reader_events events) override {
    client_->post([number = number_, watching = std::move(events)](connection& client) mutable {
      client.watch(number, std::move(watching));
    });
  }

private:
  void end() {
    ended_ = true;
    share_.set(0);
  }

  std::shared_ptr<connection> client_;
  std::uint64_t number_;
  incoming_request request_;
  /// The request's share outlasts its body, whose tokens or items take its place in memory.
  byte_share share_;
  bool ended_ = false;
};

} // namespace

void connection::hand_over(incoming_request request, byte_share share) {
  server_.handle(std::make_shared<posted_exchange>(shared_from_this(), ++requests_,
                                                   std::move(request), std::move(share)));
}

class http_server::listener {
public:
  listener(const std::string& host, std::uint16_t port, error_page errors,
           http_protection protection, const http_limits& limits)
      : server_{.error = std::move(errors),
                .protection = std::move(protection),
                .limits = limits,
                .slots = connection_slots<connection>(connection_limit(limits))} {
    try {
      const tcp::endpoint endpoint =
          *tcp::resolver(context_).resolve(host, std::to_string(port)).begin();
      acceptor_ = {context_.get_executor(), endpoint};
    } catch (const boost::system::system_error& error) {
      throw std::runtime_error(
          fmt::format("cannot listen on {} port {}: {}. Choose another with --host or --port", host,
                      port, error.code().message()));
    }
    const tcp::endpoint bound = acceptor_.local_endpoint();
    const std::string name = bound.address().to_string();
    url_ = fmt::format("{}://{}:{}", server_.protection.tls ? "https" : "http",
                       bound.address().is_v6() ? "[" + name + "]" : name, bound.port());
    thread_ = std::jthread([this, work = asio::make_work_guard(context_)] { context_.run(); });
  }

  listener(const listener&) = delete;
  listener& operator=(const listener&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): posting throws only when memory has run out.
  ~listener() {
    asio::post(context_, [this] {
      acceptor_.close();
      server_.handle = [](const std::shared_ptr<http_exchange>&) {};
      stop_once_written();
    });
  }

  [[nodiscard]] const std::string& url() const { return url_; }

  void set_handler(handler next) {
    asio::post(context_, [this, replacement = std::move(next)]() mutable {
      if (!std::exchange(server_.handle, std::move(replacement)))
        accept();
    });
  }

  void finish_by(timer::time_point deadline) {
    asio::post(context_, [this, deadline] { finish_by_ = deadline; });
  }

private:
  void stop_once_written() {
    pause_.expires_after(100ms);
    pause_.async_wait([this](error_code) {
      if (server_.writes == 0 || timer::clock_type::now() >= finish_by_)
        context_.stop();
      else
        stop_once_written();
    });
  }

  void accept() {
    if (server_.slots.is_crowded()) {
      accept_later();
      return;
    }
    acceptor_.async_accept([this](error_code error, tcp_socket socket) {
      if (!acceptor_.is_open())
        return;
      if (error) { // Out of file descriptors, most likely: trying again at once would spin.
        warn(fmt::format("cannot accept a connection: {}", error.message()));
        if (connection* idle = server_.slots.longest_idle(timer::clock_type::now()))
          idle->close();
        accept_later();
        return;
      }
      std::make_shared<connection>(std::move(socket), server_)->start();
      if (server_.slots.oldest_surplus() != nullptr)
        warn(fmt::format("turning clients away at the limit of {} connections",
                         server_.slots.limit()));
      accept();
    });
  }

  /// Newcomers wait in the kernel meanwhile, and surplus connections have time to be heard.
  void accept_later() {
    pause_.expires_after(100ms);
    pause_.async_wait([this](error_code) {
      if (!acceptor_.is_open())
        return;
      while (connection* surplus = server_.slots.oldest_surplus())
        surplus->dismiss();
      accept();
    });
  }

  void warn(const std::string& problem) {
    if (const auto now = timer::clock_type::now(); now >= quiet_until_) {
      quiet_until_ = now + 30s;
      spdlog::warn("{}", problem);
    }
  }

  server_state server_;
  asio::io_context context_;
  tcp::acceptor::rebind_executor<executor>::other acceptor_{context_.get_executor()};
  timer pause_{context_.get_executor()};
  timer::time_point quiet_until_;
  timer::time_point finish_by_;
  std::string url_;
  std::jthread thread_;
};

http_server::http_server(const std::string& host, std::uint16_t port, error_page errors,
                         http_protection protection, const http_limits& limits)
    : listener_(std::make_unique<listener>(host, port, std::move(errors), std::move(protection),
                                           limits)) {}

http_server::~http_server() = default;

const std::string& http_server::url() const {
  return listener_->url();
}

void http_server::set_handler(handler next) {
  listener_->set_handler(std::move(next));
}

void http_server::finish_by(std::chrono::steady_clock::time_point deadline) {
  listener_->finish_by(deadline);
}

} // namespace troupe::net
