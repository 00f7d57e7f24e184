#include "runtime/serve.hpp"

#include "actors/link/wire/wire.hpp"
#include "actors/node/node.hpp"
#include "actors/upstream/upstream.hpp"
#include "api/access_rules.hpp"
#include "api/api_error.hpp"
#include "api/request_path.hpp"
#include "api/routes.hpp"
#include "net/server/http_server.hpp"
#include "runtime/etcd/etcd_directory.hpp"
#include "runtime/plan_deployment.hpp"

#include <boost/asio/ip/host_name.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>
#include <spdlog/spdlog.h>

#include <random>

namespace troupe {
namespace {

void configure(caf::actor_system_config& config, const node_settings& node) {
  if (node.cluster.enabled())
    enable_wires(config);
  // Work stealing polls when idle, and is slow to wake an actor.
  config.set("scheduler.policy", caf::atom("sharing"));
  // Handlers are short, apart from the gateway's tokenising; the cores belong to the device.
  config.set("scheduler.max-threads", 3);
}

net::http_protection protect(const node_settings& node, const node_host& host) {
  if (node.tls_cert.empty() != node.tls_key.empty())
    throw std::runtime_error("HTTPS needs both --tls-cert and --tls-key");
  std::shared_ptr<net::https_identity> identity;
  if (!node.tls_cert.empty())
    identity = std::make_shared<net::https_identity>(node.tls_cert, node.tls_key);
  if (host.on_https && identity)
    host.on_https(identity);
  return {identity, std::bind_front(&access_rules::screen, access_rules(node, machine_names()))};
}

node_plan plan_node(const configuration& config, const node_host& host,
                    std::optional<cluster_port>& port) {
  node_plan plan{.name = config.node.name.empty() ? boost::asio::ip::host_name() : config.node.name,
                 .services = host.services,
                 .admission = config.admission,
                 .upstreams = config.node.upstreams,
                 .drain_timeout = config.node.drain_timeout};
  std::random_device entropy;
  plan.incarnation = std::uniform_int_distribution<std::uint64_t>()(entropy);
  for (const service_settings& service : config.services)
    plan.services.push_back(service.name());
  if (port)
    plan.cluster = {port->endpoint(), port->seeds(), config.node.cluster.etcd.empty(),
                    std::bind_front(&cluster_port::spawn_wire, &*port)};
  else if (plan.services.empty() && plan.upstreams.empty() && !host.on_handle)
    spdlog::warn("there is nothing to serve: name a model, or give --join, --etcd or --upstream");
  return plan;
}

/// What the handles of one node share.
struct running_node {
  explicit running_node(const node_host& program) : host(program) {}
  running_node(const running_node&) = delete;
  running_node& operator=(const running_node&) = delete;
  /// No handle may outlive the actor system.
  ~running_node() {
    if (host.on_handle)
      host.on_handle(nullptr);
  }

  const node_host& host;
  node_addresses addresses;
  /// What this node's declarations have in common, and the version of the last.
  instance_record declaration;
  gateway_actor gateway;
  registry_actor registry;
};

class local_handle final : public node_handle {
public:
  explicit local_handle(running_node& shared)
      : shared_(shared), gateway_(shared.gateway), registry_(shared.registry) {}

  [[nodiscard]] node_addresses addresses() const override { return shared_.addresses; }

  void send(std::shared_ptr<net::http_exchange> request) override {
    caf::anon_send(gateway_, http_call{std::move(request)});
  }

  void send(direct_call call) override { caf::anon_send(gateway_, std::move(call)); }

  std::future<std::vector<bool>> declare(const std::vector<uid>& ids, duration lifetime,
                                         const std::string& value) override {
    return ask<std::vector<bool>>(declare_records{records_for(ids, value), lifetime});
  }

  void withdraw(const std::vector<uid>& ids) override {
    caf::anon_send(registry_, withdraw_records{records_for(ids, "")});
  }

  std::future<std::vector<std::vector<instance_record>>> find(const std::vector<uid>& ids,
                                                              duration at_least) override {
    return ask<std::vector<std::vector<instance_record>>>(look_up{ids, at_least});
  }

  std::future<std::vector<instance_record>> list(const uid& prefix) override {
    return ask<std::vector<instance_record>>(list_records{prefix});
  }

private:
  std::vector<instance_record> records_for(const std::vector<uid>& ids, const std::string& value) {
    ++shared_.declaration.version;
    std::vector<instance_record> records(ids.size(), shared_.declaration);
    for (std::size_t index = 0; index < ids.size(); ++index) {
      records[index].id = ids[index];
      records[index].details = declared_value{value};
    }
    return records;
  }

  template <class Answer, class Question>
  std::future<Answer> ask(Question question) {
    promised<Question, Answer> asked{std::move(question)};
    std::future<Answer> answer = asked.answer->get_future();
    caf::anon_send(registry_, registry_call{std::move(asked)});
    return answer;
  }

  running_node& shared_;
  gateway_actor gateway_;
  registry_actor registry_;
};

} // namespace

void serve(const configuration& config, const std::stop_token& stop, const node_host& host) {
  for (const upstream_settings& upstream : config.node.upstreams)
    check_upstream(upstream);
  caf::actor_system_config system_config;
  configure(system_config, config.node);
  caf::actor_system system(system_config);
  std::optional<net::http_server> server;
  if (host.http)
    server.emplace(
        config.node.host, config.node.port,
        [](unsigned status, const std::string& message, std::string_view path) {
          return api_error{status, message}.response(errors_at(tidy_path(path)));
        },
        protect(config.node, host),
        net::http_limits{.descriptors_per_client = config.node.upstreams.empty() ? 1U : 2U});
  std::optional<cluster_port> port;
  if (config.node.cluster.enabled())
    spdlog::info("listening for other nodes on {}", port.emplace(config.node.cluster).bound());
  if (server)
    spdlog::info("listening on {}", server->url());

  node_plan plan = plan_node(config, host, port);
  running_node running(host);
  running.addresses = {server ? server->url() : "", port ? port->bound() : ""};
  running.declaration = {.instance = {plan.incarnation}, .node_name = plan.name};
  std::promise<node_actor> spawned;
  std::optional<net::etcd_directory> etcd;
  if (!config.node.cluster.etcd.empty()) {
    etcd.emplace(config.node.cluster, plan.incarnation, port->endpoint(),
                 [node = spawned.get_future().share()](std::vector<std::string> endpoints) {
                   caf::anon_send(node.get(), endpoint_list{std::move(endpoints)});
                 });
    plan.listing = std::bind_front(&net::etcd_directory::publish, &*etcd);
  }
  plan.on_start = [&](const std::string& name, const caf::strong_actor_ptr& actor) {
    if (name == "gateway")
      running.gateway = caf::actor_cast<gateway_actor>(actor);
    else if (name == "registry")
      running.registry = caf::actor_cast<registry_actor>(actor);
    else
      return;
    if (server && name == "gateway")
      server->set_handler([gateway = running.gateway](auto exchange) {
        caf::anon_send(gateway, http_call{std::move(exchange)});
      });
    if (host.on_handle && running.gateway && running.registry)
      host.on_handle(std::make_unique<local_handle>(running));
  };
  std::stop_source loading;
  std::string failure;
  plan.on_end = [&](const std::string& reason) {
    failure = reason;
    loading.request_stop();
  };
  const node_actor node = spawn_node(system, std::move(plan));
  spawned.set_value(node);
  const std::stop_callback on_stop(stop, [&] {
    if (server)
      server->finish_by(std::chrono::steady_clock::now() + config.node.drain_timeout);
    caf::anon_send(node, drain{});
    loading.request_stop();
  });

  std::string start_failure;
  try {
    deployment planned = plan_deployment(config, loading.get_token());
    if (host.deploy)
      host.deploy(planned);
    caf::anon_send(node, std::move(planned));
  } catch (const std::exception& error) {
    start_failure = error.what();
    caf::anon_send_exit(node, caf::exit_reason::user_shutdown);
  }
  system.await_all_actors_done();
  if (!stop.stop_requested())
    throw std::runtime_error(failure.empty() ? start_failure : failure);
}

} // namespace troupe
