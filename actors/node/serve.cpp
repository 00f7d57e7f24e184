#include "actors/node/serve.hpp"

#include "actors/gateway/api_error.hpp"
#include "actors/link/wire/wire.hpp"
#include "actors/node/node.hpp"
#include "actors/node/plan_deployment.hpp"
#include "actors/upstream/upstream.hpp"
#include "net/etcd/etcd_directory.hpp"
#include "net/server/bearer_key.hpp"
#include "net/server/http_server.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>
#include <spdlog/spdlog.h>

#include <unistd.h>

#include <future>
#include <random>

namespace troupe {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void configure(caf::actor_system_config& config, const node_settings& node) {
  if (node.cluster.enabled())
    enable_wires(config);
  // Work stealing polls when idle, and is slow to wake an actor.
  config.set("scheduler.policy", caf::atom("sharing"));
  // Handlers are short, apart from the gateway's tokenising; the cores belong to the device.
  config.set("scheduler.max-threads", 3);
}

std::optional<net::outgoing_response> demand_key(const net::bearer_key& key, std::string_view path,
                                                 std::string_view authorization) {
  if (path == "/health" || path == "/ready" || key.opens_with(authorization))
    return std::nullopt;
  const char* message =
      authorization.empty()
          ? "This server needs an API key, sent as 'Authorization: Bearer KEY'."
          : "The API key is wrong, or is not sent as 'Authorization: Bearer KEY'.";
  net::outgoing_response refusal = api_error(401, message, "", "invalid_api_key").response();
  refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
  return refusal;
}

net::http_protection protect(const node_settings& node) {
  if (node.tls_cert.empty() != node.tls_key.empty())
    throw std::runtime_error("HTTPS needs both --tls-cert and --tls-key");
  net::http_protection protection;
  if (!node.tls_cert.empty())
    protection.tls = net::tls_context::for_https(node.tls_cert, node.tls_key);
  if (!node.api_key.empty())
    protection.screen = std::bind_front(demand_key, net::bearer_key(node.api_key));
  return protection;
}

node_plan plan_node(const configuration& config, std::optional<cluster_port>& port) {
  node_plan plan{.name = config.node.name.empty() ? host_name() : config.node.name,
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
  else if (plan.services.empty() && plan.upstreams.empty())
    spdlog::warn("there is nothing to serve: name a model, or give --join, --etcd or --upstream");
  return plan;
}

} // namespace

void serve(const configuration& config, const std::stop_token& stop) {
  for (const upstream_settings& upstream : config.node.upstreams)
    check_upstream(upstream);
  caf::actor_system_config system_config;
  configure(system_config, config.node);
  caf::actor_system system(system_config);
  net::http_server server(
      config.node.host, config.node.port,
      [](unsigned status, const std::string& message) {
        return api_error{status, message}.response();
      },
      protect(config.node));
  std::optional<cluster_port> port;
  if (config.node.cluster.enabled())
    spdlog::info("listening for other nodes on {}", port.emplace(config.node.cluster).bound());
  spdlog::info("listening on {}", server.url());

  node_plan plan = plan_node(config, port);
  std::promise<node_actor> spawned;
  std::optional<net::etcd_directory> etcd;
  if (!config.node.cluster.etcd.empty()) {
    etcd.emplace(config.node.cluster, plan.incarnation, port->endpoint(),
                 [node = spawned.get_future().share()](std::vector<std::string> endpoints) {
                   caf::anon_send(node.get(), endpoint_list{std::move(endpoints)});
                 });
    plan.mirror = std::bind_front(&net::etcd_directory::publish, &*etcd);
  }
  plan.on_start = [&server](const std::string& name, const caf::strong_actor_ptr& actor) {
    if (name == "gateway")
      server.set_handler([gateway = caf::actor_cast<gateway_actor>(actor)](auto exchange) {
        caf::anon_send(gateway, http_call{std::move(exchange)});
      });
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
    caf::anon_send(node, drain{});
    loading.request_stop();
  });

  std::string start_failure;
  try {
    caf::anon_send(node, plan_deployment(config, loading.get_token()));
  } catch (const std::exception& error) {
    start_failure = error.what();
    caf::anon_send_exit(node, caf::exit_reason::user_shutdown);
  }
  system.await_all_actors_done();
  if (!stop.stop_requested())
    throw std::runtime_error(failure.empty() ? start_failure : failure);
}

} // namespace troupe
