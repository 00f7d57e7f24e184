#include "actors/node/serve.hpp"

#include "actors/gateway/api_error.hpp"
#include "actors/node/node.hpp"
#include "actors/node/plan_deployment.hpp"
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

void configure(caf::actor_system_config& config) {
  // Work stealing polls when idle, and is slow to wake an actor.
  config.set("scheduler.policy", caf::atom("sharing"));
  // Handlers are short, apart from the gateway's tokenising; the cores belong to the device.
  config.set("scheduler.max-threads", 3);
}

} // namespace

void serve(const configuration& config, const std::stop_token& stop) {
  caf::actor_system_config system_config;
  configure(system_config);
  caf::actor_system system(system_config);
  net::http_server server(config.node.host, config.node.port,
                          [](unsigned status, const std::string& message) {
                            return api_error{status, message}.response();
                          });
  spdlog::info("listening on {}", server.url());

  std::stop_source ending;
  std::promise<void> ended;
  const std::stop_callback wake(ending.get_token(), [&ended] { ended.set_value(); });
  const std::stop_callback forward(stop, [&ending] { ending.request_stop(); });
  std::string failure;

  node_plan plan{.name = config.node.name.empty() ? host_name() : config.node.name};
  std::random_device entropy;
  plan.incarnation = std::uniform_int_distribution<std::uint64_t>()(entropy);
  for (const service_settings& service : config.services)
    plan.services.push_back(service.name());
  plan.on_start = [&server](const std::string& name, const caf::strong_actor_ptr& actor) {
    if (name == "gateway")
      server.set_handler([gateway = caf::actor_cast<gateway_actor>(actor)](auto exchange) {
        caf::anon_send(gateway, http_call{std::move(exchange)});
      });
  };
  plan.on_failure = [&](const std::string& reason) {
    failure = reason;
    ending.request_stop();
  };
  const node_actor node = spawn_node(system, std::move(plan));

  std::string start_failure;
  try {
    caf::anon_send(node, plan_deployment(config, ending.get_token()));
    ended.get_future().wait();
  } catch (const std::exception& error) {
    start_failure = error.what();
  }
  caf::anon_send_exit(node, caf::exit_reason::user_shutdown);
  system.await_all_actors_done();
  if (!stop.stop_requested())
    throw std::runtime_error(failure.empty() ? start_failure : failure);
}

} // namespace troupe
