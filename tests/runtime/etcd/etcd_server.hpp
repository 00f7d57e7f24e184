#pragma once

#include "runtime/etcd/etcd_client.hpp"
#include "tests/support/scratch_folder.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

namespace troupe::test {

/// Whether the condition comes to hold within half a minute.
inline bool eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (; !holds(); std::this_thread::sleep_for(std::chrono::milliseconds(10)))
    if (std::chrono::steady_clock::now() > deadline)
      return false;
  return true;
}

/// A loopback port on which nothing listens, and which the system gives to nobody else meanwhile.
class reserved_port {
public:
  reserved_port() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    if (setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(socket_, generic, size) != 0 || getsockname(socket_, generic, &size) != 0)
      throw std::runtime_error("cannot reserve a loopback port");
    number_ = ntohs(address.sin_port);
  }
  reserved_port(const reserved_port&) = delete;
  reserved_port& operator=(const reserved_port&) = delete;
  ~reserved_port() { close(socket_); }

  [[nodiscard]] std::string url(const std::string& scheme = "http") const {
    return scheme + "://127.0.0.1:" + std::to_string(number_);
  }

private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int number_ = 0;
};

/// Starts a silent program that cannot outlive the test.
inline pid_t spawn(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child < 0)
    throw std::runtime_error("cannot start " + command[0]);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  return child;
}

/// The system's real etcd, on loopback.
class etcd_server {
public:
  /// With `tls`, it shows that certificate and demands one from the same authority.
  explicit etcd_server(net::tls_files tls = {}) : tls_(std::move(tls)) {}
  etcd_server(const etcd_server&) = delete;
  etcd_server& operator=(const etcd_server&) = delete;
  ~etcd_server() { kill(); }

  [[nodiscard]] std::string url() const { return port_.url(tls_.key.empty() ? "http" : "https"); }
  /// As --initial-cluster lists it.
  [[nodiscard]] std::string member() const { return name() + "=" + peer_port_.url(); }

  [[nodiscard]] cluster_settings settings() const {
    return {.etcd = {url()},
            .etcd_ca = tls_.authority,
            .etcd_cert = tls_.certificate,
            .etcd_key = tls_.key};
  }
  [[nodiscard]] net::etcd_client client() const { return {url(), settings(), {}}; }

  void launch(const std::string& members) {
    std::vector<std::string> command{"etcd",
                                     "--name=" + name(),
                                     "--data-dir=" + (folder_.path() / "data").string(),
                                     "--listen-client-urls=" + url(),
                                     "--advertise-client-urls=" + url(),
                                     "--listen-peer-urls=" + peer_port_.url(),
                                     "--initial-advertise-peer-urls=" + peer_port_.url(),
                                     "--initial-cluster=" + members,
                                     "--heartbeat-interval=50",
                                     "--election-timeout=500"};
    if (!tls_.key.empty())
      command.insert(command.end(), {"--client-cert-auth", "--trusted-ca-file=" + tls_.authority,
                                     "--cert-file=" + tls_.certificate, "--key-file=" + tls_.key});
    process_ = spawn(std::move(command));
  }

  /// Tries until the member answers.
  [[nodiscard]] net::etcd_listing list() const {
    net::etcd_listing listing;
    std::string failure;
    if (!eventually([&] {
          try {
            listing = client().list("/troupe/");
            return true;
          } catch (const std::runtime_error& error) {
            failure = error.what();
            return false;
          }
        }))
      throw std::runtime_error("etcd does not answer (is etcd-server installed?): " + failure);
    return listing;
  }

  /// As a cluster of one.
  void start() {
    launch(member());
    std::ignore = list();
  }

  void freeze() const { ::kill(process_, SIGSTOP); }

  void kill() {
    if (process_ == 0)
      return;
    ::kill(process_, SIGKILL);
    waitpid(std::exchange(process_, 0), nullptr, 0);
  }

  void lose_data() const { std::filesystem::remove_all(folder_.path() / "data"); }

private:
  [[nodiscard]] std::string name() const { return folder_.path().filename(); }

  net::tls_files tls_;
  scratch_folder folder_;
  reserved_port port_;
  reserved_port peer_port_;
  pid_t process_ = 0;
};

} // namespace troupe::test
