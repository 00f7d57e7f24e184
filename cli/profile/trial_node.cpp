#include "cli/profile/trial_node.hpp"

#include "net/http_client.hpp"
#include "runtime/serve.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <random>
#include <stdexcept>
#include <utility>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

std::string random_key() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
}

} // namespace

/// Lends the engine to the node, and keeps the steps that it is given.
class trial_node::recorder final : public engine {
public:
  explicit recorder(trial_node& owner) : owner_(owner) {}

  [[nodiscard]] engine_limits limits() const override { return owner_.engine_.limits(); }

  step_result run(const step& work) override {
    const std::lock_guard lock(owner_.mutex_);
    const instant start = steady_clock::now();
    step_result result = owner_.engine_.run(work);
    owner_.steps_.push_back({work, start, steady_clock::now()});
    return result;
  }

private:
  trial_node& owner_;
};

trial_node::trial_node(engine& loaded, const service_plan& service, const std::string& device)
    : engine_(loaded), target_{.api_key = random_key(), .model = service.name} {
  configuration config;
  config.node.port = 0;
  config.node.api_key = target_.api_key;
  config.node.drain_timeout = 0s;
  const auto load = [this] {
    std::vector<std::unique_ptr<engine>> engines;
    engines.push_back(std::make_unique<recorder>(*this));
    return engines;
  };
  node_host host{.services = {service.name}};
  host.deploy = [service, device, load](deployment& planned) {
    planned.services.push_back(service);
    planned.devices.push_back({device, {service.name}, load});
  };
  auto url = std::make_shared<std::promise<std::string>>();
  std::future<std::string> listening = url->get_future();
  host.on_handle = [url](std::unique_ptr<node_handle> handle) mutable {
    if (handle && url)
      std::exchange(url, nullptr)->set_value(handle->addresses().url);
  };
  std::packaged_task<void(std::stop_token)> node(
      [config, host](const std::stop_token& stop) { serve(config, stop, host); });
  ended_ = node.get_future();
  thread_ = std::jthread(std::move(node));
  await_ready(std::move(listening));
}

void trial_node::await_ready(std::future<std::string> url) {
  const auto wait_until = [this](const auto& condition) {
    while (!condition())
      if (ended_.wait_for(5ms) == std::future_status::ready) {
        ended_.get();
        throw std::runtime_error("the node ended");
      }
  };
  wait_until([&] { return url.wait_for(0s) == std::future_status::ready; });
  const std::string root = url.get();
  net::http_client http;
  wait_until([&] { return http.send({.url = root + "/ready"}).status == 200; });
  target_.api_url = root + "/v1";
}

served_load trial_node::run(const workload& load) {
  {
    const std::lock_guard lock(mutex_);
    steps_.clear();
  }
  served_load served{run_load(target_, load)};
  for (const request_record& request : served.requests)
    if (!request.failure.empty())
      throw std::runtime_error(request.failure);
  const std::lock_guard lock(mutex_);
  for (const auto& [work, start, end] : steps_) {
    repeated_step& made = served.steps.emplace_back(repeated_step{.start = start, .end = end});
    for (const step_entry& entry : work.entries()) {
      made.draws += entry.samples ? 1 : 0;
      made.reads_prompt |= entry.position < entry.prompt_tokens;
    }
    const instant again = steady_clock::now();
    engine_.run(work);
    made.alone = steady_clock::now() - again;
  }
  return served;
}

} // namespace troupe::cli
