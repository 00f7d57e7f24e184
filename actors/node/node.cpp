#include "actors/node/node.hpp"

#include "actors/balancer/balancer.hpp"
#include "actors/catalog/catalog.hpp"
#include "actors/device/device.hpp"
#include "actors/dispatcher/dispatcher.hpp"
#include "actors/gateway/gateway.hpp"
#include "actors/instance/instance.hpp"
#include "actors/node/change_filter.hpp"
#include "actors/node/device_life.hpp"
#include "actors/node/drain_timer.hpp"
#include "actors/node/service_roster.hpp"
#include "actors/node/supervisor.hpp"
#include "actors/placer/placer.hpp"
#include "actors/registry/registry.hpp"
#include "actors/upstream/upstream.hpp"
#include "messages/layer_coverage.hpp"
#include "text/model_card.hpp"

namespace troupe {
namespace {

/// Upstream engines' coordinates stay apart from the devices', should one serve a native model's
/// name.
constexpr std::uint32_t first_upstream_coordinate = 1000;

class node {
public:
  using handle = node_actor;
  static constexpr const char* name = "node";

  node(handle::pointer self, node_plan plan)
      : self_(self), plan_(std::move(plan)), actors_(self),
        drain_(plan_.drain_timeout, plan_.cluster.spawn_wire != nullptr) {
    state_.incarnation = wiring_.incarnation = plan_.incarnation;
    state_.name = wiring_.name = plan_.name;
    state_.upstreams = plan_.upstreams.size();
    for (const std::string& service : plan_.services)
      state_.services[service].own = true;
  }

  handle::behavior_type make_behavior() {
    self_->set_down_handler([this](const caf::down_msg& down) {
      // While the node starts, `end` has the one message.
      if (actors_.handle(down, state_.loaded))
        publish();
    });
    wiring_.node = self_;
    start_own_actors();
    publish();
    return {[this](deployment& planned) {
              deploy(std::move(planned));
              publish();
            },
            [this](device_ready& ready) {
              device_slot& device = devices_.at(ready.device);
              device.life.loaded(std::move(ready.engines));
              for (std::size_t engine = 0; engine < device.life.engines().size(); ++engine)
                start_instance(device, engine);
              publish();
            },
            [this](const service_changes& changes) { change_services(changes); },
            [this](const place_layers& order) {
              assign_layers(devices_.at(order.device), order.layers);
              publish();
            },
            [this](endpoint_list& found) {
              discovered_ = std::move(found);
              publish();
            },
            [this](drain) {
              drain_.begin(self_->clock().now());
              go_on_draining();
            },
            [this](drained idle) {
              drained_.insert(idle.sender);
              for (device_slot& device : devices_)
                reload_if_drained(device);
              go_on_draining();
            },
            [this](tick) { go_on_draining(); }};
  }

private:
  using phase = device_life::phase;

  struct device_slot {
    std::uint32_t index = 0;
    device_plan plan;
    device_life life;
    device_actor actor;
    /// The address under which the placer claims layers for it, with `--layers auto`.
    address claims;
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

  /// Keeps an instance of any kind alive. `spawn` is given its address.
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
      return wiring_.updater =
                 spawn_updater(self_->system(), ++lives_, plan_.mirror, plan_.listing);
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

  void deploy(deployment planned) {
    own_services_ = std::move(planned.services);
    state_.unused_gpus = std::move(planned.unused_gpus);
    deployed_ = true;
    for (const service_plan& service : own_services_)
      adopt(service);
    for (device_plan& plan : planned.devices)
      devices_.push_back({static_cast<std::uint32_t>(devices_.size()), std::move(plan)});
    for (device_slot& device : devices_)
      if (device.plan.automatic)
        device.claims = next_address();
      else
        start_device(device);
    wiring_.sends_bulk = std::ranges::any_of(devices_, &address::is_set, &device_slot::claims);
    start_placer();
  }

  void change_services(const service_changes& changes) {
    bool changed = !changes.close.empty() || !changes.forget.empty();
    if (drain_.phase() == draining::no) // A drain counts on every dispatcher's last word.
      for (const std::string& service : let_go(state_, changes)) {
        // An idle dispatcher has left nothing at any instance, so the link need tell nobody.
        self_->send(wiring_.link,
                    attach_dispatcher{dispatchers_.at(service).at, dispatcher_actor()});
        stop_service(service);
        changed = true;
      }
    for (const service_plan& service : changes.adopt)
      changed |= adopt(service);
    if (changed)
      publish();
  }

  void stop_service(const std::string& service) {
    actors_.stop("balancer of " + service);
    actors_.stop("dispatcher of " + service);
    services_.erase(service);
    dispatchers_.erase(service);
  }

  /// Starts a service's balancer and dispatcher. Returns false if that model is in use already.
  bool adopt(const service_plan& service) {
    const auto earlier = state_.services[service.name].last_totals;
    if (const adoption taken = take_up(state_, service); taken != adoption::needs_actors)
      return taken == adoption::reopened;
    balanced_service model{.name = service.name, .kind = service.kind};
    model.fingerprint = state_.services.at(service.name).fingerprint;
    if (has_card(service.kind)) {
      model.layers = {0, service.card->layers};
      model.table = service.card->layer_table;
    }
    // Work never moves between models, so the requests for an earlier one end here.
    stop_service(service.name);
    keep_alive("balancer of " + service.name, [this, model, settings = service.admission] {
      return services_[model.name].balancer =
                 spawn_balancer(self_->system(), model.name,
                                {model, settings, plan_.incarnation, plan_.incarnation + ++lives_});
    });
    keep_alive("dispatcher of " + service.name, [this, service, earlier] {
      const address at = next_address();
      const dispatcher_actor actor =
          spawn_dispatcher(self_->system(), service, at, earlier ? *earlier : service_totals{});
      self_->send(wiring_.link, dispatchers_[service.name] = {at, actor});
      return services_[service.name].dispatcher = actor;
    });
    return true;
  }

  void start_device(device_slot& device) {
    device_plan& plan = device.plan;
    if (plan.automatic)
      plan.load = std::bind_front(plan.automatic->load, *device.life.layers());
    device.actor = spawn_device(self_->system(), plan, device.index, handle(self_));
    actors_.watch("device " + plan.name, device.actor,
                  [this, &device](bool allowed, const std::string& cause) {
                    stop_instances(device);
                    const device_life::recovery next = device.life.crashed(cause, allowed);
                    if (next == device_life::recovery::load_again)
                      start_device(device);
                    else if (next == device_life::recovery::give_up)
                      give_up(device);
                    else
                      end(cause);
                  });
  }

  static std::string failure_of(const device_slot& device) {
    return fmt::format("gave up on {}: {}", device.plan.name, device.life.fault());
  }

  void give_up(device_slot& device) {
    device.actor = nullptr;
    if (device.plan.name.starts_with("cuda:"))
      state_.unused_gpus.push_back({device.plan.name, device.life.fault()});
    if (device.claims.is_set()) {
      start_placer();
      self_->send(wiring_.updater, peer_lost{device.claims});
    }
    if (has_work_left())
      spdlog::error("{}; carrying on without it", failure_of(device));
    else
      end(failure_of(device));
  }

  [[nodiscard]] bool has_work_left() const {
    const auto is_given_up = [](const device_slot& each) { return each.life.is(phase::given_up); };
    return !plan_.upstreams.empty() ||
           (!std::ranges::all_of(devices_, is_given_up) &&
            std::ranges::any_of(own_services_, std::bind_front(&node::may_serve, this),
                                &service_plan::name));
  }

  /// Whether the devices that are left have all of a service's layers, or may come to.
  [[nodiscard]] bool may_serve(const std::string& service) const {
    if (plan_.cluster.spawn_wire != nullptr) // Other nodes may have it, or come to.
      return true;
    std::vector<layer_range> held;
    for (const device_slot& device : devices_)
      for (std::size_t engine = 0; engine < device.plan.services.size(); ++engine) {
        if (device.plan.services[engine] != service || device.life.is(phase::given_up))
          continue;
        if (device.plan.automatic || device.life.engines().empty() ||
            state_.services.at(service).kind != service_kind::generator)
          return true;
        held.push_back(device.life.engines()[engine].limits.layers);
      }
    return !held.empty() && missing_layers(held, state_.services.at(service).card->layers).empty();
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
    for (const device_slot& device : devices_) {
      if (!device.plan.automatic || device.life.is(phase::given_up))
        continue;
      const std::string& service = device.plan.automatic->service;
      instance_record claim = describe_instance(device, service, device.claims);
      claim.id.coordinates.push_back(0);
      tasks.push_back({device.index, std::move(claim),
                       state_.services.at(service).card->layer_table, device.life.layers(),
                       !plan_.cluster.seeds.empty() || !plan_.cluster.gossip});
    }
    return tasks;
  }

  void assign_layers(device_slot& device, layer_range layers) {
    if (drain_.phase() != draining::no || !device.life.assign(layers))
      return;
    const bool moves = device.life.is(phase::vacating);
    spdlog::info("{}: {} layers {}:{} on {}", device.plan.automatic->service,
                 moves ? "moving to" : "taking", layers.begin, layers.end, device.plan.name);
    if (!moves)
      start_device(device);
  }

  /// The old layers go before the new ones come, since there may be no room for both.
  void reload_if_drained(device_slot& device) {
    if (!device.life.is(phase::vacating) || drain_.phase() != draining::no)
      return;
    for (const std::string& actor_name : instance_names(device))
      if (!drained_.contains(instances_.at(actor_name).at))
        return;
    stop_instances(device);
    device.life.unload();
    actors_.retire("device " + device.plan.name, [this, &device] { start_device(device); });
    publish();
  }

  static std::vector<std::string> instance_names(const device_slot& device) {
    std::vector<std::string> names(device.life.engines().size());
    for (std::size_t engine = 0; engine < names.size(); ++engine)
      names[engine] =
          fmt::format("instance of {} on {}", device.plan.services[engine], device.plan.name);
    return names;
  }

  [[nodiscard]] instance_record
  describe_instance(const device_slot& device, const std::string& service_name, address at) const {
    const service_plan& service =
        *std::ranges::find(own_services_, service_name, &service_plan::name);
    instance_record record{.id = {service.name, {device.index}},
                           .instance = at,
                           .node_name = plan_.name,
                           .device = device.plan.name,
                           .fingerprint = state_.services.at(service.name).fingerprint};
    if (is_batched(service.kind))
      record.details = batcher_details{service.kind, service.terms()};
    else
      record.generator().model_layers = service.card->layers;
    if (device.plan.automatic && device.plan.automatic->service == service.name)
      record.generator().span_limits = device.plan.automatic->span_limits;
    return record;
  }

  void start_instance(device_slot& device, std::size_t engine) {
    keep_instance_alive(instance_names(device)[engine], [this, &device, engine](address at) {
      const std::string& service = device.plan.services.at(engine);
      instance_record record = describe_instance(device, service, at);
      const loaded_engine& loaded = device.life.engines()[engine];
      record.layers = loaded.limits.layers;
      wiring_.sends_bulk = wiring_.sends_bulk || record.is_partial() ||
                           device.plan.scheduling[service].role != instance_role::mixed;
      return spawn_instance(self_->system(), std::move(record), device.actor, engine, loaded,
                            device.plan.scheduling[service], device.plan.memory_shortfall);
    });
  }

  void stop_instances(const device_slot& device) {
    for (const std::string& actor_name : instance_names(device)) {
      actors_.stop(actor_name);
      forget_instance(actor_name);
    }
  }

  void go_on_draining() {
    const auto is_drained = [this](const auto& each) { return drained_.contains(each.second.at); };
    const bool is_done = drain_.phase() != draining::no &&
                         std::ranges::all_of(instances_, is_drained) &&
                         std::ranges::all_of(dispatchers_, is_drained);
    // Their last results may still be on their way over a slow link.
    const bool is_delivered = is_done && drained_.contains({plan_.incarnation, 0});
    if (is_done && !is_delivered)
      self_->send(wiring_.link, drain{});
    if (drain_.advance(self_->clock().now(), is_delivered)) {
      end("");
    } else if (drain_.phase() != wiring_.phase) {
      self_->delayed_send(self_, drain_.deadline() - self_->clock().now(), tick{});
      publish();
    }
  }

  void end(const std::string& failure) {
    plan_.on_end(failure);
    self_->quit();
  }

  void describe_services() {
    state_.loaded =
        deployed_ && std::ranges::all_of(devices_, &device_life::has_served, &device_slot::life);
    for (auto& [service, state] : state_.services) {
      state.joining.clear();
      state.loaded_devices = 0;
      state.failure.clear();
      for (const device_slot& device : devices_) {
        if (std::ranges::count(device.plan.services, service) == 0)
          continue;
        if (device.life.is(phase::given_up) && !may_serve(service))
          state.failure = failure_of(device);
        if (device.life.is(phase::loading))
          state.joining.push_back(device.plan.name);
        state.loaded_devices += device.life.engines().empty() ? 0 : 1;
      }
    }
  }

  /// Tells each actor what has changed for it, before those that send it work hear of it.
  void publish() {
    state_.phase = wiring_.phase = drain_.phase();
    describe_services();
    for (auto& [service, actors] : services_)
      actors.failure = state_.services.at(service).failure;
    const service_table table{state_, services_};
    const auto wire = [this](const auto& actor) { wirings_.tell(self_, actor, wiring_); };

    wire(wiring_.registry);
    wire(wiring_.catalog);
    self_->send(wiring_.catalog, table);
    wire(wiring_.updater);
    wire(wiring_.link);
    if (!plan_.cluster.gossip && discovered_)
      self_->send(wiring_.link, *discovered_);
    wire_instances();
    wire(wiring_.placer);
    for (const auto& [service, actors] : services_) {
      wire(actors.balancer);
      service_wirings_.tell(self_, actors.balancer, actors);
      wire(actors.dispatcher);
      service_wirings_.tell(self_, actors.dispatcher, actors);
    }
    self_->send(wiring_.updater, table);
    wire(wiring_.gateway);
    self_->send(wiring_.gateway, table);
    wirings_.end_round();
    service_wirings_.end_round();
    for (const auto& [actor_name, actor] : actors_.take_started())
      plan_.on_start(actor_name, actor);
  }

  /// Wires the instances. To those of a device that moves, it is as if the node were leaving.
  void wire_instances() {
    std::set<std::string> leaving;
    for (const device_slot& device : devices_)
      if (device.life.is(phase::vacating))
        std::ranges::move(instance_names(device), std::inserter(leaving, leaving.end()));
    wiring shown = wiring_;
    for (const auto& [actor_name, attachment] : instances_) {
      shown.phase = leaving.contains(actor_name) ? draining::leaving : wiring_.phase;
      wirings_.tell(self_, attachment.instance, shown);
    }
  }

  handle::pointer self_;
  node_plan plan_;
  supervisor actors_;
  drain_timer drain_;
  bool deployed_ = false;
  std::vector<service_plan> own_services_;
  /// The devices are fixed once deployed, so callbacks may refer to them.
  std::vector<device_slot> devices_;
  node_state state_;
  wiring wiring_;
  std::map<std::string, service_wiring> services_;
  change_filter<wiring> wirings_;
  change_filter<service_wiring> service_wirings_;
  /// The nodes that etcd names, once it has answered.
  std::optional<endpoint_list> discovered_;
  /// The instances by their actors' names, and the dispatchers by their services'.
  std::map<std::string, attach_instance> instances_;
  std::map<std::string, attach_dispatcher> dispatchers_;
  std::set<address> drained_;
  std::uint32_t lives_ = 0;
};

} // namespace

node_actor spawn_node(caf::actor_system& system, node_plan plan) {
  return spawn_hosted<node>(system, std::move(plan));
}

} // namespace troupe
