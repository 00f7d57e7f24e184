#pragma once

#include "messages/deployment.hpp"
#include "messages/replies.hpp"

#include <future>
#include <stop_token>

namespace troupe {

namespace net {
class https_identity;
} // namespace net

/// Where a node listens. An address is empty if it does not.
struct node_addresses {
  std::string url;
  std::string cluster;
};

/// The way into a node from the program that it is part of, for one thread at a time.
class node_handle {
public:
  node_handle() = default;
  node_handle(const node_handle&) = delete;
  node_handle& operator=(const node_handle&) = delete;
  virtual ~node_handle() = default;

  [[nodiscard]] virtual node_addresses addresses() const = 0;
  virtual void send(std::shared_ptr<net::http_exchange> request) = 0;
  virtual void send(direct_call call) = 0;

  /// A registry that ends before it answers breaks its promise.
  virtual std::future<std::vector<bool>> declare(const std::vector<uid>& ids, duration lifetime,
                                                 const std::string& value) = 0;
  virtual void withdraw(const std::vector<uid>& ids) = 0;
  virtual std::future<std::vector<std::vector<instance_record>>> find(const std::vector<uid>& ids,
                                                                      duration at_least) = 0;
  virtual std::future<std::vector<instance_record>> list(const uid& prefix) = 0;
};

/// What a program adds to a node that runs inside it.
struct node_host {
  bool http = true;
  /// The names of the services that `deploy` adds to the models.
  std::vector<std::string> services;
  std::function<void(deployment&)> deploy;
  /// Called once the node runs, after a restart of the actors that a handle leads to, and with null
  /// at the end. Each earlier handle must be gone on return.
  std::function<void(std::unique_ptr<node_handle>)> on_handle;
  /// Called with the certificate and key of a node that speaks HTTPS, so that they can be renewed.
  std::function<void(std::shared_ptr<net::https_identity>)> on_https;
};

/// Runs a node behind its HTTP server until `stop` is requested and it has drained. Throws
/// std::runtime_error if it cannot start, or cannot go on.
void serve(const configuration& config, const std::stop_token& stop, const node_host& host = {});

} // namespace troupe
