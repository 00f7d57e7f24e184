#include "actors/node/node.hpp"

#include "actors/balancer/balancer.hpp"
#include "actors/device/device.hpp"
#include "actors/dispatcher/dispatcher.hpp"
#include "actors/gateway/gateway.hpp"
#include "actors/hosting.hpp"
#include "actors/instance/instance.hpp"
#include "actors/link/link.hpp"
#include "actors/node/restart_limit.hpp"
#include "actors/registry/registry.hpp"
#include "actors/updater/updater.hpp"
#include "model/model_card.hpp"

#include <caf/send.hpp>

namespace troupe {
namespace {

class node {
public:
  using handle = node_actor;
  static constexpr const char* name = "node";

  node(handle::pointer self, node_plan plan) : self_(self), plan_(std::move(plan)) {
    wiring_.state.name = plan_.name;
    for (const std::string& service : plan_.services)
      wiring_.state.services[service] = {};
  }

  node(const node&) = delete;
  node& operator=(const node&) = delete;

  ~node() {
    for (const auto& [child_name, each] : children_)
      caf::anon_send_exit(each.actor, caf::exit_reason::user_shutdown);
  }

  handle::behavior_type make_behavior() {
    self_->set_down_handler([this](const caf::down_msg& down) {
      handle_crash(down);
      publish();
    });
    start_link();
    start_registry();
    start_updater();
    start_gateway();
    publish();
    return {[this](deployment& planned) {
              deployment_ = std::move(planned);
              devices_.resize(deployment_.devices.size());
              for (const service_plan& service : deployment_.services) {
                wiring_.state.services[service.name].card = service.card;
                start_balancer(service);
                start_dispatcher(service);
              }
              for (std::size_t index = 0; index < devices_.size(); ++index)
                start_device(index);
              publish();
            },
            [this](device_ready& ready) {
              device_slot& slot = devices_.at(ready.device);
              slot.engines = std::move(ready.engines);
              slot.has_served = true;
              for (std::size_t engine = 0; engine < slot.engines.size(); ++engine)
                start_instance(ready.device, engine);
              publish();
            }};
  }

private:
  struct child {
    caf::strong_actor_ptr actor;
    /// Told whether the restart limit allows a restart, and why the actor ended.
    std::function<void(bool allowed, const std::string& cause)> recover;
    restart_limit limit;
  };

  struct device_slot {
    /// Null once it has been given up.
    device_actor actor;
    /// Empty while it loads.
    std::vector<engine_limits> engines;
    std::map<std::size_t, attach_instance> instances;
    bool has_served = false;
    std::string failure;
  };

  template <class Handle>
  void supervise(const std::string& child_name, const Handle& actor,
                 decltype(child::recover) recover) {
    self_->monitor(actor);
    child& adopted = children_[child_name];
    adopted.actor = caf::actor_cast<caf::strong_actor_ptr>(actor);
    adopted.recover = std::move(recover);
    started_.push_back(child_name);
  }

  /// For an actor that the node cannot do without.
  template <class Handle>
  void keep_alive(const std::string& child_name, const Handle& actor, std::function<void()> start) {
    supervise(child_name, actor,
              [this, child_name, start = std::move(start)](bool allowed, const std::string& cause) {
                if (allowed)
                  start();
                else
                  give_up(fmt::format("the {} keeps crashing: {}", child_name, cause));
              });
  }

  address next_address() { return {plan_.incarnation, ++lives_}; }

  void start_link() {
    wiring_.link = spawn_link(self_->system());
    keep_alive("link", wiring_.link, [this] { start_link(); });
    for (const auto& [service, attachment] : dispatchers_)
      self_->send(wiring_.link, attachment);
    for (const device_slot& slot : devices_)
      for (const auto& [engine, attachment] : slot.instances)
        self_->send(wiring_.link, attachment);
  }

  void start_registry() {
    wiring_.registry = spawn_registry(self_->system());
    keep_alive("registry", wiring_.registry, [this] { start_registry(); });
  }

  void start_updater() {
    wiring_.updater = spawn_updater(self_->system(), ++lives_);
    keep_alive("updater", wiring_.updater, [this] { start_updater(); });
  }

  void start_gateway() {
    const std::uint32_t life = ++lives_;
    wiring_.gateway = spawn_gateway(self_->system(), life, plan_.incarnation + life);
    keep_alive("gateway", wiring_.gateway, [this] { start_gateway(); });
  }

  void start_balancer(const service_plan& service) {
    auto& actor = wiring_.services[service.name].balancer;
    actor = spawn_balancer(
        self_->system(), service.name,
        {service.name, service.card->fingerprint, service.layers, plan_.incarnation + ++lives_});
    keep_alive("balancer of " + service.name, actor, [this, &service] { start_balancer(service); });
  }

  void start_dispatcher(const service_plan& service) {
    const address at = next_address();
    auto& actor = wiring_.services[service.name].dispatcher;
    actor = spawn_dispatcher(self_->system(), service.name, at, service.admission, service.card);
    self_->send(wiring_.link, dispatchers_[service.name] = {at, actor});
    keep_alive("dispatcher of " + service.name, actor,
               [this, &service] { start_dispatcher(service); });
  }

  void start_device(std::size_t index) {
    const device_plan& plan = deployment_.devices[index];
    devices_[index].actor = spawn_device(self_->system(), plan, index, handle(self_));
    supervise("device " + plan.name, devices_[index].actor,
              [this, index](bool allowed, const std::string& cause) {
                recover_device(index, allowed, cause);
              });
  }

  /// A device that fails while it loads would only fail again.
  void recover_device(std::size_t index, bool allowed, const std::string& cause) {
    device_slot& slot = devices_[index];
    const bool was_loaded = !std::exchange(slot.engines, {}).empty();
    while (!slot.instances.empty())
      stop_instance(index, slot.instances.begin()->first);
    if (!slot.has_served)
      give_up(cause);
    else if (allowed && was_loaded)
      start_device(index);
    else
      abandon_device(index, cause);
  }

  void abandon_device(std::size_t index, const std::string& cause) {
    device_slot& slot = devices_[index];
    slot.actor = nullptr;
    slot.failure = fmt::format("{} has failed: {}", deployment_.devices[index].name, cause);
    if (std::ranges::any_of(devices_, [](const device_slot& each) { return each.failure.empty(); }))
      spdlog::error("{}; carrying on without it", slot.failure);
    else
      give_up(slot.failure);
  }

  [[nodiscard]] std::string instance_name(std::size_t device, std::size_t engine) const {
    const device_plan& plan = deployment_.devices[device];
    return fmt::format("instance of {} on {}", plan.services[engine], plan.name);
  }

  void start_instance(std::size_t device, std::size_t engine) {
    device_slot& slot = devices_[device];
    const engine_limits& limits = slot.engines[engine];
    const std::string& service = deployment_.devices[device].services.at(engine);
    const instance_record record{
        .id = {service, {static_cast<std::uint32_t>(device)}},
        .instance = next_address(),
        .node_name = plan_.name,
        .device = deployment_.devices[device].name,
        .fingerprint = wiring_.state.services.at(service).card->fingerprint,
        .layers = limits.layers,
        .context = limits.context,
        .kv_total_tokens = std::uint64_t{limits.pages} * limits.page_tokens};
    const instance_actor actor =
        spawn_instance(self_->system(), record, slot.actor, engine, limits);
    self_->send(wiring_.link, slot.instances[engine] = {record.instance, actor});
    keep_alive(instance_name(device, engine), actor, [this, device, engine] {
      self_->send(wiring_.updater, peer_lost{devices_[device].instances.at(engine).at});
      start_instance(device, engine);
    });
  }

  void stop_instance(std::size_t device, std::size_t engine) {
    const attach_instance stopped = devices_[device].instances.extract(engine).mapped();
    children_.erase(instance_name(device, engine));
    self_->send_exit(stopped.instance, caf::exit_reason::user_shutdown);
    self_->send(wiring_.updater, peer_lost{stopped.at});
  }

  void handle_crash(const caf::down_msg& down) {
    const auto found = std::ranges::find_if(children_, [&down](const auto& each) {
      return each.second.actor && each.second.actor->address() == down.source;
    });
    if (found == children_.end())
      return;
    auto& [child_name, crashed] = *found;
    const std::string cause = describe_exit(down.reason);
    if (wiring_.state.loaded) // Until then, `give_up` has the one message.
      spdlog::error("the {} crashed: {}", child_name, cause);
    crashed.actor = nullptr;
    std::exchange(crashed.recover, {})(crashed.limit.allows_restart(self_->clock().now()), cause);
  }

  void give_up(const std::string& reason) {
    plan_.on_failure(reason);
    self_->quit(exit_because(reason));
  }

  void describe_services() {
    wiring_.state.loaded =
        !devices_.empty() && std::ranges::all_of(devices_, &device_slot::has_served);
    for (auto& [service, state] : wiring_.state.services) {
      state.joining.clear();
      bool alive = false;
      for (std::size_t index = 0; index < devices_.size(); ++index) {
        const device_plan& plan = deployment_.devices[index];
        if (std::ranges::find(plan.services, service) == plan.services.end())
          continue;
        const device_slot& slot = devices_[index];
        alive = alive || slot.failure.empty();
        state.failure = alive ? "" : slot.failure;
        if (slot.failure.empty() && slot.engines.empty())
          state.joining.push_back(plan.name);
      }
    }
  }

  void publish() {
    describe_services();
    self_->send(wiring_.updater, wiring_);
    for (const device_slot& slot : devices_)
      for (const auto& [engine, attachment] : slot.instances)
        self_->send(attachment.instance, wiring_);
    for (const auto& [service, actors] : wiring_.services) {
      self_->send(actors.balancer, wiring_);
      self_->send(actors.dispatcher, wiring_);
    }
    self_->send(wiring_.gateway, wiring_);
    for (const std::string& child_name : std::exchange(started_, {}))
      plan_.on_start(child_name, children_.at(child_name).actor);
  }

  handle::pointer self_;
  node_plan plan_;
  deployment deployment_;
  wiring wiring_;
  std::map<std::string, child> children_;
  /// Children that have not been wired yet.
  std::vector<std::string> started_;
  std::vector<device_slot> devices_;
  std::map<std::string, attach_dispatcher> dispatchers_;
  std::uint32_t lives_ = 0;
};

} // namespace

node_actor spawn_node(caf::actor_system& system, node_plan plan) {
  return spawn_hosted<node>(system, std::move(plan));
}

} // namespace troupe
