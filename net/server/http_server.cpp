#include "net/server/http_server.hpp"

#include "base/log.hpp"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <random>
#include <thread>

namespace troupe::net {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using tcp = asio::ip::tcp;
using executor = asio::io_context::executor_type;
using tcp_socket = tcp::socket::rebind_executor<executor>::other;
using timer = asio::steady_timer::rebind_executor<executor>::other;
using namespace std::chrono_literals;

/// For a client to send a request, or to take the end of a response.
constexpr auto client_patience = 120s;
constexpr auto handshake_patience = 10s;
/// Unsent bytes past which a client counts as lagging.
constexpr std::size_t backlog_limit = 64 << 10;

struct server_hooks {
  http_server::handler handle;
  http_server::error_page error;
  http_protection protection;
  /// Reads happen one at a time, so idle connections need no buffer of their own.
  std::array<char, 64 << 10> incoming;
  std::mt19937_64 random{std::uint64_t{std::random_device()()} << 32 | std::random_device()()};
};

std::string_view path_of(std::string_view target) {
  return target.substr(0, target.find('?'));
}

/// A client's own id goes into a header and the logs, so only a plain one is kept.
std::string choose_label(std::string_view given, std::mt19937_64& random) {
  const bool is_plain = !given.empty() && given.size() <= 128 &&
                        std::ranges::all_of(given, [](char c) { return c > ' ' && c <= '~'; });
  return is_plain ? std::string(given) : fmt::format("req_{:016x}", random());
}

/// Beast parses; the reading and writing are here, because a connection keeps reading while it
/// answers, which is how it learns that its client has left.
class connection : public std::enable_shared_from_this<connection> {
public:
  connection(tcp_socket socket, server_hooks& hooks)
      : socket_(std::move(socket)), deadline_(socket_.get_executor()), hooks_(hooks) {}

  void start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    await_request();
    if (hooks_.protection.tls)
      expire_after(handshake_patience);
    read();
  }

  /// Runs `action` on the server's thread.
  template <class Action>
  void post(Action action) {
    asio::post(socket_.get_executor(), [self = shared_from_this(),
                                        action = std::move(action)]() mutable { action(*self); });
  }

  /// From any thread. Returns whether the client keeps up.
  bool reserve(std::size_t bytes) { return (backlog_ += bytes) <= backlog_limit; }

  void watch(std::uint64_t request, reader_events events) {
    if (request != requests_ || !answering_)
      return;
    events_ = std::move(events);
    if (!socket_.is_open())
      close();
    else if (lagging_ && writing_.empty())
      written();
  }

  void respond(const outgoing_response& response) {
    std::string headers = fmt::format("Content-Length: {}\r\n", response.body.size());
    for (const auto& [name, value] : response.headers)
      headers += fmt::format("{}: {}\r\n", name, value);
    add_head(response.status, response.content_type, headers);
    if (!head_only_)
      pending_ += response.body;
    end_response();
  }

  void stream(const std::string& events, bool last, bool lagging) {
    if (!std::exchange(streaming_, true)) {
      keep_alive_ = keep_alive_ && chunked_;
      add_head(200, "text/event-stream",
               fmt::format("Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n{}",
                           chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
    }
    if (!events.empty()) // An empty chunk ends the body.
      pending_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
    if (last && chunked_)
      pending_ += "0\r\n\r\n";
    pending_events_ += events.size();
    lagging_ = lagging_ || lagging;
    if (last)
      end_response();
    else
      write();
  }

  void abandon() {
    if (streaming_)
      close();
    else
      respond(hooks_.error(503, "The server dropped the request: it is stopping or restarting."));
  }

private:
  void expire_after(std::chrono::seconds time) {
    deadline_.expires_after(time);
    deadline_.async_wait([self = weak_from_this()](error_code error) {
      if (const auto alive = self.lock(); alive && !error)
        alive->close();
    });
  }

  void await_request() {
    parser_.emplace();
    parser_->header_limit(http_server::max_header_bytes);
    parser_->body_limit(http_server::max_body_bytes);
    head_only_ = false;
    label_.clear();
    expire_after(client_patience);
    parse();
  }

  void read() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
      auto& incoming = self->hooks_.incoming;
      const std::size_t size = error ? 0 : self->socket_.read_some(asio::buffer(incoming), error);
      if ((error && error != asio::error::would_block) ||
          self->received_.size() > http_server::max_body_bytes) {
        self->close();
        return;
      }
      if (self->keep_alive_ && size > 0)
        self->receive({incoming.data(), size});
      self->parse();
      self->read();
    });
  }

  void receive(std::string_view bytes) {
    constexpr char tls_handshake_record = 0x16;
    if (!hooks_.protection.tls)
      received_ += bytes;
    else if (tls_ || bytes.front() == tls_handshake_record)
      decrypt(bytes);
    else
      refuse(hooks_.error(400, "This port speaks HTTPS: begin the URL with https://."));
  }

  /// The session begins with the first bytes, so a silent client costs no more than without TLS.
  void decrypt(std::string_view bytes) {
    if (!tls_)
      tls_.emplace(*hooks_.protection.tls, tls_session::role::server);
    const bool alive = tls_->receive(bytes, received_);
    if (tls_->established() && !std::exchange(shaken_hands_, true))
      expire_after(client_patience);
    if (tls_->has_output())
      write();
    if (!alive) {
      parser_.reset();
      close();
    }
  }

  void parse() {
    if (parser_ && !parser_->got_some()) // Some clients follow a body with an empty line.
      received_.erase(0, received_.find_first_not_of("\r\n"));
    while (parser_ && !received_.empty()) {
      const bool had_header = parser_->is_header_done();
      error_code error;
      received_.erase(0, parser_->put(asio::buffer(received_), error));
      if (error == http::error::need_more)
        return;
      if (error)
        refuse(explain(error));
      else if (const auto refusal = had_header ? std::nullopt : screen())
        refuse(*refusal);
      else if (parser_->is_done())
        hand_over();
      else if (!had_header && boost::beast::iequals(parser_->get()["Expect"], "100-continue")) {
        pending_ += "HTTP/1.1 100 Continue\r\n\r\n";
        write();
      }
    }
  }

  std::optional<outgoing_response> screen() {
    const auto& request = parser_->get();
    head_only_ = request.method() == http::verb::head;
    label_ = choose_label(request["x-request-id"], hooks_.random);
    if (!hooks_.protection.screen)
      return std::nullopt;
    return hooks_.protection.screen(path_of(request.target()), request[http::field::authorization]);
  }

  [[nodiscard]] outgoing_response explain(error_code error) const {
    if (error == http::error::body_limit)
      return hooks_.error(413, fmt::format("The request's body is over the limit of {} MiB.",
                                           http_server::max_body_bytes >> 20));
    if (error == http::error::header_limit)
      return hooks_.error(431, fmt::format("The request's headers are over the limit of {} KiB.",
                                           http_server::max_header_bytes >> 10));
    return hooks_.error(400, fmt::format("The request is not HTTP: {}.", error.message()));
  }

  void refuse(const outgoing_response& response) {
    parser_.reset();
    keep_alive_ = false;
    label_ = choose_label(label_, hooks_.random);
    log_request(spdlog::level::info, label_, "refused with {}", response.status);
    respond(response);
  }

  void hand_over();

  void add_head(unsigned status, const std::string& content_type, const std::string& headers) {
    pending_ += fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\nx-request-id: {}\r\n{}\r\n",
        status, std::string_view(obsolete_reason(http::int_to_status(status))), content_type,
        keep_alive_ ? "keep-alive" : "close", label_, headers);
  }

  void end_response() {
    answering_ = streaming_ = lagging_ = false;
    events_ = {};
    ending_ = true;
    expire_after(client_patience);
    write();
  }

  /// One write is in flight at a time, and whatever arrives meanwhile goes out together.
  void write() {
    if (!writing_.empty())
      return;
    if (tls_)
      encrypt_pending();
    std::swap(writing_, pending_);
    asio::async_write(socket_, asio::buffer(writing_),
                      [self = shared_from_this(),
                       events = std::exchange(pending_events_, 0)](error_code error, std::size_t) {
                        self->backlog_ -= events;
                        self->writing_.clear();
                        if (error)
                          self->close();
                        else
                          self->written();
                      });
  }

  void encrypt_pending() {
    tls_->send(pending_);
    if (ending_ && !keep_alive_)
      tls_->finish();
    pending_ = tls_->take_output();
  }

  void written() {
    if (!pending_.empty() || (tls_ && tls_->has_output())) {
      write();
    } else if (std::exchange(ending_, false)) {
      if (keep_alive_) {
        await_request();
        return;
      }
      // Closing on unread input would reset the connection, and could lose the response.
      error_code ignored;
      std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
      expire_after(5s);
    } else if (events_.caught_up && std::exchange(lagging_, false)) {
      events_.caught_up();
    }
  }

  void close() {
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    if (const auto left = std::exchange(events_, {}).left)
      left();
  }

  tcp_socket socket_;
  timer deadline_;
  server_hooks& hooks_;
  std::optional<tls_session> tls_;
  /// Empty while a request is being answered.
  std::optional<http::request_parser<http::string_body>> parser_;
  std::string label_;
  std::string received_;
  std::string pending_;
  std::string writing_;
  std::size_t pending_events_ = 0;
  std::atomic<std::size_t> backlog_ = 0;
  reader_events events_;
  std::uint64_t requests_ = 0;
  bool shaken_hands_ = false;
  bool keep_alive_ = true;
  bool chunked_ = true;
  bool head_only_ = false;
  bool answering_ = false;
  bool streaming_ = false;
  bool lagging_ = false;
  bool ending_ = false;
};

class posted_exchange final : public http_exchange {
public:
  posted_exchange(std::shared_ptr<connection> client, std::uint64_t number,
                  incoming_request request)
      : client_(std::move(client)), number_(number), request_(std::move(request)) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): posting throws only when memory has run out.
  ~posted_exchange() override {
    if (!ended_)
      client_->post([](connection& client) { client.abandon(); });
  }

  incoming_request take_request() override { return std::move(request_); }

  void respond(outgoing_response response) override {
    ended_ = true;
    client_->post([whole = std::move(response)](connection& client) { client.respond(whole); });
  }

  bool stream(std::string events, bool last) override {
    ended_ = last;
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
  std::shared_ptr<connection> client_;
  std::uint64_t number_;
  incoming_request request_;
  bool ended_ = false;
};

void connection::hand_over() {
  auto message = parser_->release();
  parser_.reset();
  deadline_.cancel();
  keep_alive_ = message.keep_alive();
  chunked_ = message.version() >= 11;
  answering_ = true;
  hooks_.handle(std::make_shared<posted_exchange>(
      shared_from_this(), ++requests_,
      incoming_request{head_only_ ? "GET" : std::string(message.method_string()),
                       std::string(path_of(message.target())), std::move(message.body()),
                       std::string(message[http::field::content_type]), label_}));
}

} // namespace

class http_server::listener {
public:
  listener(const std::string& host, std::uint16_t port, error_page errors,
           http_protection protection)
      : hooks_{{}, std::move(errors), std::move(protection), {}} {
    try {
      const tcp::endpoint place =
          *tcp::resolver(context_).resolve(host, std::to_string(port)).begin();
      acceptor_ = {context_.get_executor(), place};
    } catch (const boost::system::system_error& error) {
      throw std::runtime_error(
          fmt::format("cannot listen on {} port {}: {}. Choose another with --host or --port", host,
                      port, error.code().message()));
    }
    const tcp::endpoint bound = acceptor_.local_endpoint();
    const std::string name = bound.address().to_string();
    url_ = fmt::format("{}://{}:{}", hooks_.protection.tls ? "https" : "http",
                       bound.address().is_v6() ? "[" + name + "]" : name, bound.port());
    thread_ = std::jthread([this, work = asio::make_work_guard(context_)] { context_.run(); });
  }

  listener(const listener&) = delete;
  listener& operator=(const listener&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): posting throws only when memory has run out.
  ~listener() {
    asio::post(context_, [this] {
      acceptor_.close();
      hooks_.handle = [](const std::shared_ptr<http_exchange>&) {};
      pause_.expires_after(100ms);
      pause_.async_wait([this](error_code) { context_.stop(); });
    });
  }

  [[nodiscard]] const std::string& url() const { return url_; }

  void set_handler(handler next) {
    asio::post(context_, [this, replacement = std::move(next)]() mutable {
      if (!std::exchange(hooks_.handle, std::move(replacement)))
        accept();
    });
  }

private:
  void accept() {
    acceptor_.async_accept([this](error_code error, tcp_socket socket) {
      if (!acceptor_.is_open())
        return;
      if (!error) {
        std::make_shared<connection>(std::move(socket), hooks_)->start();
        accept();
        return;
      }
      // Out of file descriptors, most likely: trying again at once would spin.
      spdlog::warn("cannot accept a connection: {}", error.message());
      pause_.expires_after(1s);
      pause_.async_wait([this](error_code cancelled) {
        if (!cancelled)
          accept();
      });
    });
  }

  server_hooks hooks_;
  asio::io_context context_;
  tcp::acceptor::rebind_executor<executor>::other acceptor_{context_.get_executor()};
  timer pause_{context_.get_executor()};
  std::string url_;
  std::jthread thread_;
};

http_server::http_server(const std::string& host, std::uint16_t port, error_page errors,
                         http_protection protection)
    : listener_(std::make_unique<listener>(host, port, std::move(errors), std::move(protection))) {}

http_server::~http_server() = default;

const std::string& http_server::url() const {
  return listener_->url();
}

void http_server::set_handler(handler next) {
  listener_->set_handler(std::move(next));
}

} // namespace troupe::net
