#include "net/cluster/cluster_network.hpp"

#include "net/cluster/handshake.hpp"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <fcntl.h>

#include <mutex>
#include <thread>

namespace troupe::net {
namespace {

using namespace sockets;
using namespace std::chrono_literals;

/// The time for a look-up, which outlasts one silent name server so that the next is asked.
constexpr auto look_up_limit = 12s;
/// The time to connect to each of a host's addresses.
constexpr auto connect_limit = 2500ms;
constexpr auto retirement = 1s;
constexpr auto last_moment = 250ms;
/// A refused node dials again for ever, so each reason is logged at most this often.
constexpr auto refusal_log_period = 30s;

/// Sets FD_CLOEXEC, which Asio leaves off its sockets.
void close_on_exec(int socket) {
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
}

/// The way to the network thread, for threads that may outlive it.
class return_path {
public:
  explicit return_path(asio::io_context& context) : context_(&context) {}

  void post(std::function<void()> action) {
    const std::scoped_lock lock(mutex_);
    if (context_ != nullptr)
      asio::post(*context_, std::move(action));
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    context_ = nullptr;
  }

private:
  std::mutex mutex_;
  asio::io_context* context_;
};

struct credentials {
  std::optional<tls_context> key;
  bool insecure = false;
};

/// Turns an endpoint into a connected socket, which goes on to a handshake.
class dialler : public std::enable_shared_from_this<dialler> {
public:
  dialler(const executor& on, const credentials& ours, cluster_network::connected on_success,
          cluster_network::failed on_failure)
      : socket_(on), deadline_(on), ours_(ours), on_success_(std::move(on_success)),
        on_failure_(std::move(on_failure)) {}

  void start(const std::string& endpoint, const std::shared_ptr<return_path>& back) {
    try {
      const host_and_port peer = parse_endpoint(endpoint);
      port_ = peer.port;
      error_code is_name;
      asio::ip::make_address(peer.host, is_name);
      if (is_name) {
        look_up(peer.host, back);
        return;
      }
      untried_ = {peer.host};
    } catch (const std::runtime_error& error) {
      failure_ = error.what();
    }
    try_next();
  }

private:
  /// A look-up cannot be cancelled. Asio's resolver makes them in turn and waits for them at exit,
  /// so one slow name would hold up the others and the end of the process.
  void look_up(const std::string& name, const std::shared_ptr<return_path>& back) {
    std::thread([name, back, waiting = weak_from_this()] {
      std::vector<std::string> addresses;
      std::string failure;
      try {
        addresses = resolve(name);
      } catch (const std::runtime_error& error) {
        failure = error.what();
      }
      back->post([waiting, addresses, failure] {
        if (const auto self = waiting.lock(); self && self->deadline_.cancel() > 0) {
          self->untried_ = addresses;
          self->failure_ = failure;
          self->try_next();
        }
      });
    }).detach();
    deadline_.expires_after(look_up_limit);
    deadline_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled)
        self->on_failure_("looking up its name took too long");
    });
  }

  void try_next() {
    if (untried_.empty()) {
      on_failure_(failure_);
      return;
    }
    const std::string address = untried_.front();
    untried_.erase(untried_.begin());
    // Peers and etcd name addresses too, which the checks at the start never saw.
    if (!ours_.key && !ours_.insecure && !is_loopback(address)) {
      failure_ = "it is beyond loopback, and this node has neither a cluster key nor --insecure";
      try_next();
      return;
    }
    error_code ignored;
    socket_.async_connect(
        {asio::ip::make_address(address, ignored), port_},
        [self = shared_from_this()](error_code error) { self->connected(error); });
    close_on_exec(socket_.native_handle());
    deadline_.expires_after(connect_limit);
    deadline_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled)
        std::ignore = self->socket_.cancel(cancelled);
    });
  }

  void connected(error_code error) {
    deadline_.cancel();
    if (!error) {
      std::make_shared<handshake>(std::move(socket_), ours_.key, tls_session::role::client,
                                  std::move(on_success_), std::move(on_failure_))
          ->start();
      return;
    }
    failure_ =
        error == asio::error::operation_aborted ? "it did not answer in time" : error.message();
    std::ignore = socket_.close(error);
    try_next();
  }

  tcp_socket socket_;
  timer deadline_;
  const credentials& ours_;
  cluster_network::connected on_success_;
  cluster_network::failed on_failure_;
  std::vector<std::string> untried_;
  std::uint16_t port_ = 0;
  std::string failure_;
};

/// Cuts a socket once the peer has closed it, its time is up, or the network ends.
class retired_socket : public std::enable_shared_from_this<retired_socket> {
public:
  retired_socket(const executor& on, descriptor socket)
      : socket_(on, tcp::v4(), socket.release()), deadline_(on) {}

  ~retired_socket() { ::shutdown(socket_.native_handle(), SHUT_RDWR); }

  void start() {
    socket_.async_wait(tcp::socket::wait_error,
                       [self = shared_from_this()](error_code) { self->deadline_.cancel(); });
    deadline_.expires_after(retirement);
    deadline_.async_wait([self = shared_from_this()](error_code) { self->socket_.cancel(); });
  }

private:
  tcp_socket socket_;
  timer deadline_;
};

} // namespace

class cluster_network::engine {
public:
  engine(const cluster_address& address, const cluster_settings& settings) {
    ours_.insecure = settings.insecure;
    if (!settings.key_file.empty())
      ours_.key = tls_context::for_cluster(settings.key_file);
    error_code error = listen(address.host, address.port);
    if (error == asio::error::address_in_use && address.any_port_will_do)
      error = listen(address.host, 0);
    if (error)
      throw std::runtime_error(
          fmt::format("cannot listen for the cluster on {}: {}. Choose another with --cluster",
                      host_and_port{address.host, address.port}.text(), error.message()));
    bound_ = {address.host, acceptor_.local_endpoint().port()};
    thread_ = std::jthread([this] {
      auto work = asio::make_work_guard(context_);
      context_.run();
      work.reset();
      context_.restart();
      context_.run_for(last_moment);
    });
  }

  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): posting throws only when memory has run out.
  ~engine() {
    post([this] {
      acceptor_.close();
      context_.stop();
    });
    path_->close();
  }

  void post(std::function<void()> action) { path_->post(std::move(action)); }

  [[nodiscard]] const host_and_port& bound() const { return bound_; }

  void set_handler(connected handler) {
    if (!std::exchange(on_accept_, std::move(handler)))
      accept();
  }

  void dial(const std::string& endpoint, connected on_success, failed on_failure) {
    std::make_shared<dialler>(context_.get_executor(), ours_, std::move(on_success),
                              std::move(on_failure))
        ->start(endpoint, path_);
  }

  void retire(descriptor socket) {
    std::make_shared<retired_socket>(context_.get_executor(), std::move(socket))->start();
  }

private:
  error_code listen(const std::string& host, std::uint16_t port) {
    try {
      // This constructor sets SO_REUSEADDR, so a node can restart on its port at once.
      acceptor_ = {context_.get_executor(), {asio::ip::make_address(host), port}};
      close_on_exec(acceptor_.native_handle());
      return {};
    } catch (const boost::system::system_error& error) {
      return error.code();
    }
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp_socket socket) {
      if (!acceptor_.is_open())
        return;
      if (!error) {
        meet(std::move(socket));
        accept();
        return;
      }
      // Out of file descriptors, most likely: trying again at once would spin.
      if (due_for_log(error.message()))
        spdlog::warn("cannot accept a cluster connection: {}", error.message());
      pause_.expires_after(200ms);
      pause_.async_wait([this](error_code) { accept(); });
    });
  }

  void meet(tcp_socket socket) {
    close_on_exec(socket.native_handle());
    make_room();
    error_code ignored;
    const std::string host = handshake::host_of(socket.remote_endpoint(ignored).address());
    const auto stranger = std::make_shared<handshake>(
        std::move(socket), ours_.key, tls_session::role::server,
        [this](peer_connection peer) { on_accept_(std::move(peer)); },
        [this, host](const std::string& reason) {
          if (due_for_log(reason))
            spdlog::warn("refused a cluster connection from {}: {}", host, reason);
        });
    strangers_.push_back(stranger);
    stranger->start();
  }

  /// A node greets as soon as it has connected, so silent strangers only push out each other.
  void make_room() {
    std::erase_if(strangers_, [](const auto& weak) {
      const auto stranger = weak.lock();
      return !stranger || !stranger->pending();
    });
    for (const bool greeted : {false, true}) {
      const auto alike = [greeted](const auto& weak) { return weak.lock()->greeted() == greeted; };
      if (std::cmp_greater_equal(std::ranges::count_if(strangers_, alike), max_strangers))
        std::ranges::find_if(strangers_, alike)
            ->lock()
            ->fail("too many connections are waiting to authenticate");
    }
  }

  /// Reasons hold nothing that a stranger chose, so there are few.
  bool due_for_log(const std::string& reason) {
    const auto now = std::chrono::steady_clock::now();
    auto& quiet_until = quiet_until_[reason];
    if (now < quiet_until)
      return false;
    quiet_until = now + refusal_log_period;
    return true;
  }

  credentials ours_;
  asio::io_context context_;
  std::shared_ptr<return_path> path_ = std::make_shared<return_path>(context_);
  tcp_acceptor acceptor_{context_.get_executor()};
  timer pause_{context_.get_executor()};
  host_and_port bound_;
  connected on_accept_;
  /// The handshakes of those who have dialled this node, oldest first.
  std::vector<std::weak_ptr<handshake>> strangers_;
  std::map<std::string, std::chrono::steady_clock::time_point> quiet_until_;
  std::jthread thread_;
};

cluster_network::cluster_network(const cluster_address& address, const cluster_settings& settings)
    : engine_(std::make_unique<engine>(address, settings)) {}

cluster_network::~cluster_network() = default;

const host_and_port& cluster_network::bound() const {
  return engine_->bound();
}

void cluster_network::accept(connected handler) {
  engine_->post([self = engine_.get(), next = std::move(handler)] { self->set_handler(next); });
}

void cluster_network::dial(std::string endpoint, connected on_success, failed on_failure) {
  engine_->post([self = engine_.get(), peer = std::move(endpoint), success = std::move(on_success),
                 failure = std::move(on_failure)] { self->dial(peer, success, failure); });
}

void cluster_network::retire(descriptor socket) {
  engine_->post([self = engine_.get(), held = std::make_shared<descriptor>(std::move(socket))] {
    self->retire(std::move(*held));
  });
}

} // namespace troupe::net
