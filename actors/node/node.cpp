#include "actors/node/node.hpp"

#include "actors/balancer/balancer.hpp"
#include "actors/catalog/catalog.hpp"
#include "actors/device/device.hpp"
#include "actors/dispatcher/dispatcher.hpp"
#include "actors/gateway/gateway.hpp"
#include "actors/instance/instance.hpp"
#include "actors/node/supervisor.hpp"
#include "actors/placer/placer.hpp"
#include "actors/registry/registry.hpp"
#include "actors/upstream/upstream.hpp"
#include "text/model_card.hpp"

namespace troupe {
namespace {

/// Apart from the devices' coordinates, should an upstream engine serve a native model's name.
constexpr std::uint32_t first_upstream_coordinate = 1000;
/// For the last packets to leave, before the connections close.
constexpr std::chrono::milliseconds parting_time{250};

class node {
public:
  using handle = node_actor;
  static constexpr const char* name = "node";

  node(handle::pointer self, node_plan plan) : self_(self), plan_(std::move(plan)), actors_(self) {
    wiring_.state.incarnation = plan_.incarnation;
    wiring_.state.name = plan_.name;
    for (const std::string& service : plan_.services)
      wiring_.state.services[service].own = true;
  }

  handle::behavior_type make_behavior() {
    self_->set_down_handler([this](const caf::down_msg& down) {
      // While the node starts, `end` has the one message.
      actors_.handle(down, wiring_.state.loaded);
      publish();
    });
    wiring_.node = self_;
    start_own_actors();
    publish();
    return {[this](deployment& planned) {
              deployment_ = std::move(planned);
              deployed_ = true;
              wiring_.state.unused_gpus = deployment_.unused_gpus;
              devices_.resize(deployment_.devices.size());
              for (const service_plan& service : deployment_.services)
                adopt(service);
              for (std::size_t index = 0; index < devices_.size(); ++index)
                if (deployment_.devices[index].automatic)
                  devices_[index].claims = next_address();
                else
                  start_device(index);
              start_placer();
              publish();
            },
            [this](device_ready& ready) {
              device_slot& slot = devices_.at(ready.device);
              slot.engines = std::move(ready.engines);
              slot.has_served = true;
              slot.former_layers.reset();
              for (std::size_t engine = 0; engine < slot.engines.size(); ++engine)
                start_instance(ready.device, engine);
              publish();
            },
            [this](const service_plan& service) {
              if (adopt(service))
                publish();
            },
            [this](const place_layers& order) {
              place(order.device, order.layers);
              publish();
            },
            [this](endpoint_list& found) {
              wiring_.discovered = std::move(found);
              publish();
            },
            [this](drain) { enter(draining::finishing, plan_.drain_timeout); },
            [this](drained idle) {
              drained_.insert(idle.sender);
              for (std::size_t index = 0; index < devices_.size(); ++index)
                reload_if_drained(index);
              leave_if_drained();
            },
            [this](tick) {
              if (self_->clock().now() < phase_end_)
                return;
              if (wiring_.state.phase == draining::leaving)
                end("");
              else
                enter(draining::leaving, parting_time);
            }};
  }

private:
  struct device_slot {
    /// Null once it has been given up.
    device_actor actor;
    /// Empty while it loads.
    std::vector<loaded_engine> engines;
    bool has_served = false;
    /// What last went wrong while it served.
    std::string fault;
    /// Empty until it is given up.
    std::string failure;

    /// The rest is for `--layers auto`.
    address claims;
    std::optional<layer_range> layers;
    /// Set while it moves.
    std::optional<layer_range> former_layers;
    /// Its instances are requeuing their work, for a move.
    bool is_vacating = false;
  };

  /// Calls `spawn` now, and again whenever its actor crashes; the node cannot do without it.
  template <class Spawn>
  void keep_alive(const std::string& actor_name, const Spawn& spawn) {
    actors_.watch(actor_name, spawn(),
                  [this, actor_name, spawn](bool allowed, const std::string& cause) {
                    if (allowed)
                      keep_alive(actor_name, spawn);
                    else
                      end(fmt::format("the {} keeps crashing: {}", actor_name, cause));
                  });
  }

  /// For any kind of instance. `spawn` is given its address.
  template <class Spawn>
  void keep_instance_alive(const std::string& actor_name, const Spawn& spawn) {
    keep_alive(actor_name, [this, actor_name, spawn] {
      forget_instance(actor_name);
      const address at = next_address();
      const attach_instance& attachment = instances_[actor_name] = {at, spawn(at)};
      self_->send(wiring_.link, attachment);
      return attachment.instance;
    });
  }

  void forget_instance(const std::string& actor_name) {
    if (const auto ended = instances_.extract(actor_name))
      self_->send(wiring_.updater, peer_lost{ended.mapped().at});
  }

  address next_address() { return {plan_.incarnation, ++lives_}; }

  void start_own_actors() {
    keep_alive("link", [this] {
      wiring_.link = spawn_link(self_->system(), plan_.incarnation, plan_.name, plan_.cluster);
      for (const auto& [service, attachment] : dispatchers_)
        self_->send(wiring_.link, attachment);
      for (const auto& [actor_name, attachment] : instances_)
        self_->send(wiring_.link, attachment);
      return wiring_.link;
    });
    keep_alive("registry", [this] { return wiring_.registry = spawn_registry(self_->system()); });
    keep_alive("updater", [this] {
      return wiring_.updater = spawn_updater(self_->system(), ++lives_, plan_.mirror);
    });
    keep_alive("catalog", [this] {
      return wiring_.catalog = spawn_catalog(self_->system(), plan_.admission);
    });
    keep_alive("gateway", [this] {
      const std::uint32_t life = ++lives_;
      return wiring_.gateway = spawn_gateway(self_->system(), life, plan_.incarnation + life);
    });
    for (std::uint32_t index = 0; index < plan_.upstreams.size(); ++index)
      keep_instance_alive(fmt::format("upstream {}", index), [this, index](address at) {
        return spawn_upstream(self_->system(), plan_.upstreams[index], at,
                              first_upstream_coordinate + index);
      });
  }

  /// Returns false if that model is in use already.
  bool adopt(const service_plan& service) {
    const balanced_service model{service.name,
                                 service.card ? service.card->fingerprint : service.fingerprint,
                                 {0, service.card ? service.card->layers : 0},
                                 service.card ? double{service.card->head_layers} : 0};
    service_state& state = wiring_.state.services[service.name];
    if (std::exchange(state.fingerprint, model.fingerprint) == model.fingerprint)
      return false;
    state.card = service.card;
    state.item_cost = service.item_cost;
    // Work never moves between models, so the requests for an earlier one end here.
    actors_.stop("balancer of " + service.name);
    actors_.stop("dispatcher of " + service.name);
    keep_alive("balancer of " + service.name, [this, model, settings = service.admission] {
      return wiring_.services[model.name].balancer =
                 spawn_balancer(self_->system(), model.name,
                                {model, settings, plan_.incarnation, plan_.incarnation + ++lives_});
    });
    keep_alive("dispatcher of " + service.name, [this, service] {
      const address at = next_address();
      const dispatcher_actor actor = spawn_dispatcher(self_->system(), service, at);
      self_->send(wiring_.link, dispatchers_[service.name] = {at, actor});
      return wiring_.services[service.name].dispatcher = actor;
    });
    return true;
  }

  void start_device(std::size_t index) {
    device_plan& plan = deployment_.devices[index];
    if (plan.automatic)
      plan.load = std::bind_front(plan.automatic->load, *devices_[index].layers);
    devices_[index].actor = spawn_device(self_->system(), plan, index, handle(self_));
    actors_.watch("device " + plan.name, devices_[index].actor,
                  [this, index](bool allowed, const std::string& cause) {
                    recover_device(index, allowed, cause);
                  });
  }

  /// Returns how many there were.
  std::size_t stop_instances(std::size_t index) {
    devices_[index].is_vacating = false;
    const std::size_t engines = std::exchange(devices_[index].engines, {}).size();
    for (std::size_t engine = 0; engine < engines; ++engine) {
      actors_.stop(instance_name(index, engine));
      forget_instance(instance_name(index, engine));
    }
    return engines;
  }

  /// A device that fails while it loads would only fail again, unless it was trying new layers.
  void recover_device(std::size_t index, bool allowed, const std::string& cause) {
    device_slot& slot = devices_[index];
    const bool was_loaded = stop_instances(index) > 0;
    if (was_loaded || slot.former_layers)
      slot.fault = cause;
    if (!slot.has_served) {
      end(cause);
    } else if (allowed && was_loaded) {
      start_device(index);
    } else if (allowed && slot.former_layers) {
      slot.layers = std::exchange(slot.former_layers, std::nullopt);
      start_device(index);
    } else {
      abandon_device(index);
    }
  }

  void start_placer() {
    actors_.stop("placer");
    if (std::ranges::any_of(devices_, &address::is_set, &device_slot::claims))
      keep_alive("placer", [this] {
        return wiring_.placer =
                   spawn_placer(self_->system(), placement_tasks(), plan_.incarnation + ++lives_);
      });
  }

  [[nodiscard]] std::vector<placement_task> placement_tasks() const {
    std::vector<placement_task> tasks;
    for (std::size_t index = 0; index < devices_.size(); ++index) {
      const auto& automatic = deployment_.devices[index].automatic;
      if (!automatic || !devices_[index].failure.empty())
        continue;
      instance_record claim = describe_instance(index, automatic->service, devices_[index].claims);
      claim.id.coordinates.push_back(0);
      tasks.push_back(
          {index, std::move(claim), wiring_.state.services.at(automatic->service).card->head_layers,
           devices_[index].layers, !plan_.cluster.seeds.empty() || !plan_.cluster.gossip});
    }
    return tasks;
  }

  void place(std::size_t index, layer_range layers) {
    device_slot& slot = devices_.at(index);
    const bool is_first = !slot.layers;
    if (wiring_.state.phase != draining::no ||
        (!is_first && (slot.engines.empty() || slot.is_vacating)))
      return;
    const device_plan& plan = deployment_.devices[index];
    spdlog::info("{}: {} layers {}:{} on {}", plan.automatic->service,
                 is_first ? "taking" : "moving to", layers.begin, layers.end, plan.name);
    slot.former_layers = std::exchange(slot.layers, layers);
    slot.is_vacating = !is_first;
    if (is_first)
      start_device(index);
  }

  /// The old layers go before the new ones come, since there may be no room for both.
  void reload_if_drained(std::size_t index) {
    if (!devices_[index].is_vacating || wiring_.state.phase != draining::no)
      return;
    for (std::size_t engine = 0; engine < devices_[index].engines.size(); ++engine)
      if (!drained_.contains(instances_.at(instance_name(index, engine)).at))
        return;
    stop_instances(index);
    actors_.retire("device " + deployment_.devices[index].name,
                   [this, index] { start_device(index); });
    publish();
  }

  void abandon_device(std::size_t index) {
    device_slot& slot = devices_[index];
    slot.actor = nullptr;
    slot.failure = fmt::format("gave up on {}: {}", deployment_.devices[index].name, slot.fault);
    if (const std::string& device = deployment_.devices[index].name; device.starts_with("cuda:"))
      wiring_.state.unused_gpus.push_back({device, slot.fault});
    if (slot.claims.is_set()) {
      start_placer();
      self_->send(wiring_.updater, peer_lost{slot.claims});
    }
    if (std::ranges::any_of(devices_, [](const device_slot& each) { return each.failure.empty(); }))
      spdlog::error("{}; carrying on without it", slot.failure);
    else
      end(slot.failure);
  }

  [[nodiscard]] std::string instance_name(std::size_t device, std::size_t engine) const {
    const device_plan& plan = deployment_.devices[device];
    return fmt::format("instance of {} on {}", plan.services[engine], plan.name);
  }

  [[nodiscard]] instance_record
  describe_instance(std::size_t device, const std::string& service_name, address at) const {
    const device_plan& plan = deployment_.devices[device];
    const service_plan& service =
        *std::ranges::find(deployment_.services, service_name, &service_plan::name);
    instance_record record{.id = {service.name, {static_cast<std::uint32_t>(device)}},
                           .instance = at,
                           .node_name = plan_.name,
                           .device = plan.name,
                           .fingerprint = wiring_.state.services.at(service.name).fingerprint,
                           .model_layers = service.card ? service.card->layers : 0,
                           .terms = service.terms()};
    if (plan.automatic && plan.automatic->service == service.name)
      record.span_limits = plan.automatic->span_limits;
    return record;
  }

  void start_instance(std::size_t device, std::size_t engine) {
    keep_instance_alive(instance_name(device, engine), [this, device, engine](address at) {
      device_plan& plan = deployment_.devices[device];
      const std::string& service = plan.services.at(engine);
      instance_record record = describe_instance(device, service, at);
      const loaded_engine& loaded = devices_[device].engines[engine];
      record.layers = loaded.limits.layers;
      if (loaded.limits.kind == instance_kind::generator && record.is_partial())
        wiring_.state.has_spans = true;
      return spawn_instance(self_->system(), std::move(record), devices_[device].actor, engine,
                            loaded, plan.scheduling[service], plan.memory_shortfall);
    });
  }

  void enter(draining phase, duration longest) {
    if (phase <= wiring_.state.phase)
      return;
    wiring_.state.phase = phase;
    phase_end_ = self_->clock().now() + longest;
    self_->delayed_send(self_, longest, tick{});
    publish();
    leave_if_drained();
  }

  void leave_if_drained() {
    const auto is_drained = [this](const auto& each) { return drained_.contains(each.second.at); };
    if (std::ranges::all_of(instances_, is_drained) &&
        std::ranges::all_of(dispatchers_, is_drained))
      enter(draining::leaving, plan_.cluster.spawn_wire ? parting_time : duration::zero());
  }

  void end(const std::string& failure) {
    plan_.on_end(failure);
    self_->quit();
  }

  void describe_services() {
    wiring_.state.loaded = deployed_ && std::ranges::all_of(devices_, &device_slot::has_served);
    for (auto& [service, state] : wiring_.state.services) {
      state.joining.clear();
      state.loaded_devices = 0;
      bool alive = plan_.cluster.spawn_wire != nullptr; // Other nodes may have it, or come to.
      for (std::size_t index = 0; index < devices_.size(); ++index) {
        const device_plan& plan = deployment_.devices[index];
        if (std::ranges::find(plan.services, service) == plan.services.end())
          continue;
        const device_slot& slot = devices_[index];
        alive = alive || slot.failure.empty();
        state.failure = alive ? "" : slot.failure;
        if (slot.failure.empty() && slot.engines.empty())
          state.joining.push_back(plan.name);
        state.loaded_devices += slot.engines.empty() ? 0 : 1;
      }
    }
  }

  /// To the instances of a device that moves, it is as if the node were leaving.
  [[nodiscard]] wiring wiring_for(const std::string& instance) const {
    wiring shown = wiring_;
    for (std::size_t index = 0; index < devices_.size(); ++index)
      for (std::size_t engine = 0;
           devices_[index].is_vacating && engine < devices_[index].engines.size(); ++engine)
        if (instance_name(index, engine) == instance)
          shown.state.phase = draining::leaving;
    return shown;
  }

  void publish() {
    describe_services();
    self_->send(wiring_.registry, wiring_);
    self_->send(wiring_.catalog, wiring_);
    self_->send(wiring_.updater, wiring_);
    self_->send(wiring_.link, wiring_);
    for (const auto& [actor_name, attachment] : instances_)
      self_->send(attachment.instance, wiring_for(actor_name));
    if (wiring_.placer)
      self_->send(wiring_.placer, wiring_);
    for (const auto& [service, actors] : wiring_.services) {
      self_->send(actors.balancer, wiring_);
      self_->send(actors.dispatcher, wiring_);
    }
    self_->send(wiring_.gateway, wiring_);
    for (const auto& [actor_name, actor] : actors_.take_started())
      plan_.on_start(actor_name, actor);
  }

  handle::pointer self_;
  node_plan plan_;
  supervisor actors_;
  deployment deployment_;
  bool deployed_ = false;
  wiring wiring_;
  std::vector<device_slot> devices_;
  /// By the actor's name, and by the service's.
  std::map<std::string, attach_instance> instances_;
  std::map<std::string, attach_dispatcher> dispatchers_;
  std::set<address> drained_;
  instant phase_end_{};
  std::uint32_t lives_ = 0;
};

} // namespace

node_actor spawn_node(caf::actor_system& system, node_plan plan) {
  return spawn_hosted<node>(system, std::move(plan));
}

} // namespace troupe
