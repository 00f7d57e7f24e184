#include "simulator/simulated_cluster.hpp"

#include "actors/hosting.hpp"
#include "actors/node/node.hpp"
#include "base/ensure.hpp"
#include "simulator/virtual_network.hpp"
#include "simulator/virtual_world.hpp"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include <list>
#include <random>
#include <ranges>

namespace troupe {
namespace {

using namespace std::chrono_literals;

/// After this long, every load that work left behind has been announced.
constexpr duration settling_time = 2s;
constexpr duration discovery_limit = 1min;

/// A machine of a pool, or a front door.
struct machine {
  /// They sort in the order of the pools, which is how balancers break ties.
  std::string name;
  std::size_t pool = 0;
  /// The machine's node; null while it is dead, and where all machines are one node.
  node_actor node;
  virtual_world::process process = 0;
  /// The latest actor of each name that its node has started.
  std::map<std::string, caf::strong_actor_ptr, std::less<>> actors;
  /// The faults that are under way.
  bool crashed = false;
  unsigned outages = 0;
  unsigned freezes = 0;
  std::list<double> slow_downs;
  instant step_end;
  instant slowed_step_end;
  /// The last report of each life of its instance.
  std::map<address, instance_load> lives;
  layer_range layers;
  bool has_loaded = false;

  [[nodiscard]] bool is_running() const { return node && freezes == 0; }

  /// The actor whose name begins with `role`, or null.
  template <class Handle>
  [[nodiscard]] Handle actor(std::string_view role) const {
    const auto found = actors.lower_bound(role);
    return found != actors.end() && found->first.starts_with(role)
               ? caf::actor_cast<Handle>(found->second)
               : Handle{};
  }
};

/// Applies the worst of a machine's slow-downs, and notes until when it works.
class machine_engine final : public engine {
public:
  machine_engine(std::unique_ptr<engine> inner, machine& host, const virtual_world& world,
                 std::uint64_t activation_bytes)
      : inner_(std::move(inner)), host_(host), world_(world),
        row_bytes_(static_cast<std::uint32_t>(activation_bytes)) {}

  [[nodiscard]] engine_limits limits() const override {
    engine_limits padded = inner_->limits();
    padded.row_padding += row_bytes_ - std::min(row_bytes_, padded.row_bytes());
    return padded;
  }

  step_result run(const step& work) override {
    constexpr double longest_seconds = 1e8;
    step_result result = inner_->run(work);
    if (!host_.slow_downs.empty())
      result.time = from_seconds(
          std::min(to_seconds(result.time) * std::ranges::max(host_.slow_downs), longest_seconds));
    if (work.entries().empty() ||
        work.entries().front().prompt_tokens > 0) // Or else it is warming up.
      host_.step_end = world_.now() + result.time;
    if (!host_.slow_downs.empty())
      host_.slowed_step_end = host_.step_end;
    return result;
  }

private:
  std::unique_ptr<engine> inner_;
  machine& host_;
  const virtual_world& world_;
  /// The real size of a token's activations, which need not be copied about.
  std::uint32_t row_bytes_;
};

bool shares_work(const scenario& cluster) {
  return cluster.admission.balancer == balancer_kind::mixed_pool ||
         std::ranges::any_of(cluster.pools, &scenario_pool::is_specialised);
}

} // namespace

std::uint32_t longest_context(std::span<const instance_record> records, std::uint32_t layers) {
  std::vector<std::uint32_t> longest(layers);
  for (const instance_record& record : records)
    for (std::uint32_t layer = record.layers.begin; layer < record.layers.end; ++layer)
      longest[layer] = std::max(longest[layer], record.context);
  return std::ranges::min(longest);
}

struct simulated_cluster::state {
  state(const scenario& cluster, cluster_options chosen)
      : described(cluster), options(std::move(chosen)), random(options.seed),
        one_node(!options.separate_nodes && cluster.faults.empty() && cluster.link.delay == 0s &&
                 !cluster.link.bytes_per_s),
        network(world, cluster.link) {
    for (scenario_pool& pool : described.pools)
      pool.device.transfer_bytes_per_s = described.link.bytes_per_s;
    for (std::size_t pool = 0; pool < described.pools.size(); ++pool)
      for (std::uint32_t i = 0; i < described.pools[pool].count; ++i)
        machines.push_back({fmt::format("{:06}", machines.size()), pool});
    for (std::uint32_t door = 0; door < options.doors; ++door) {
      doors.push_back({fmt::format("door {}", door)});
      door_names.push_back(doors.back().name);
    }
    for (const auto& [one, other, limits] : options.pair_links)
      network.shape(host_of(one).name, host_of(other).name, limits);
    if (options.loss_odds > 0)
      network.lose_segments(options.loss_odds, options.seed);
  }

  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() { // NOLINT(bugprone-exception-escape)
    for (machine& each : machines)
      kill(each);
    for (machine& each : doors)
      kill(each);
  }

  machine& host_of(std::uint32_t node) {
    return node < machines.size() ? machines[node] : doors.at(node - machines.size());
  }

  [[nodiscard]] bool is_door(const machine& host) const {
    return std::ranges::count(door_names, host.name) > 0;
  }

  node_actor start_node(machine& host, std::span<machine> hosted) {
    const std::string& model = described.model_name;
    node_plan plan{host.name, random() | 1, {model}};
    plan.on_start = [this, &host](const std::string& role, const caf::strong_actor_ptr& actor) {
      watch(host, role, actor);
    };
    plan.on_end = [this](const std::string& reason) { note_failure(reason); };
    plan.mirror = [this, hosted](const std::vector<instance_record>& records) {
      for (const instance_record& record : records)
        note_record(hosted[record.id.coordinates.front()], record);
    };
    if (!one_node) {
      plan.cluster = network.join(host.name, door_names);
      plan.cluster.gossip = options.full_mesh || shares_work(described);
    }
    deployment planned{{{model, options.card, described.admission}}};
    for (machine& each : hosted)
      planned.devices.push_back(plan_device(each));
    node_actor node = spawn_node(world.system, std::move(plan));
    caf::anon_send(node, std::move(planned));
    if (!is_door(host))
      caf::anon_send(node, endpoint_list{door_names});
    return node;
  }

  device_plan plan_device(machine& host) {
    const scenario_pool& pool = described.pools[host.pool];
    const auto load = [this, &host, &pool](layer_range layers) {
      host.layers = layers;
      host.has_loaded = true;
      std::vector<std::unique_ptr<engine>> engines;
      engines.push_back(std::make_unique<machine_engine>(options.make_engine(pool.device, layers),
                                                         host, world, described.activation_bytes));
      return engines;
    };
    const std::string& model = described.model_name;
    const layer_range whole{0, described.model_layers};
    device_plan plan{host.name,
                     {model},
                     std::bind_front(load, pool.layers.value_or(whole)),
                     false,
                     {{model, pool.scheduling}}};
    if (!pool.span_limits.empty())
      plan.automatic = {model, pool.span_limits, load};
    return plan;
  }

  /// A node restarts an actor that crashes, which here would only hide a bug.
  void watch(machine& host, const std::string& role, const caf::strong_actor_ptr& actor) {
    host.actors[role] = actor;
    actor->get()->attach_functor([this, role](const caf::error& reason) {
      if (reason == caf::sec::runtime_error)
        note_failure(fmt::format("the {} failed: {}", role, describe_exit(reason)));
    });
  }

  void note_failure(const std::string& reason) { failure = failure.value_or(reason); }

  void note_record(machine& host, const instance_record& record) const {
    host.lives[record.instance] = record.load;
    if (options.on_record)
      options.on_record(record);
  }

  void start(machine& host) {
    std::span<machine> hosted(&host, 1);
    if (is_door(host))
      hosted = one_node ? machines : std::span<machine>();
    else if (const scenario_pool& pool = described.pools[host.pool];
             !options.full_mesh && pool.span_limits.empty())
      network.spare(host.name, !pool.is_specialised());
    host.process = world.start_process([&] { host.node = start_node(host, hosted); });
  }

  void kill(machine& host) {
    if (!host.node)
      return;
    network.unplug(host.name);
    caf::anon_send_exit(std::exchange(host.node, nullptr), caf::exit_reason::kill);
    world.thaw(host.process);
    world.run();
    host.actors.clear();
    host.has_loaded = false;
    host.freezes = 0;
    host.step_end = {};
  }

  /// Returns what ends the fault.
  std::function<void()> begin_fault(const fault& what, machine& host) {
    switch (what.kind) {
    case fault_kind::crash:
      host.crashed = true;
      kill(host);
      break;
    case fault_kind::restart:
      ++host.outages;
      kill(host);
      return [this, &host] {
        if (--host.outages == 0 && !host.crashed)
          start(host);
      };
    case fault_kind::freeze:
      if (!host.node)
        break;
      ++host.freezes;
      world.freeze(host.process);
      return [this, &host, life = host.process] {
        if (host.node && host.process == life && --host.freezes == 0)
          world.thaw(life);
      };
    case fault_kind::slow_down:
      return [this, &host, index = faults.size() - 1, before = host.step_end,
              factor = host.slow_downs.insert(host.slow_downs.end(), what.factor)] {
        host.slow_downs.erase(factor);
        faults[index].met_work |= host.step_end > before;
      };
    case fault_kind::partition:
      network.cut_off(host.name);
      return [this, &host] { network.heal(host.name); };
    }
    return {};
  }

  [[nodiscard]] duration now() const { return world.now() - zero; }

  void pass(duration time) {
    world.pass(time);
    if (failure)
      throw std::runtime_error(*failure);
  }

  [[nodiscard]] bool has_automatic_pools() const {
    return std::ranges::any_of(described.pools,
                               [](const scenario_pool& pool) { return !pool.span_limits.empty(); });
  }

  void stay_awake(duration time) { awake_until = std::max(awake_until, now() + time); }

  /// An idle cluster repeats itself every second, so whole seconds can be left out.
  void pass_until(duration end) {
    for (pass(0s); now() < end; pass(std::min<duration>(end - now(), 1s)))
      if (!options.is_idle())
        stay_awake(settling_time + 2 * described.link.delay);
      else if (now() >= awake_until)
        zero -= std::chrono::floor<std::chrono::seconds>(end - now());
  }

  template <class Message>
  void send(Message message, std::uint32_t door) {
    if (const auto dispatcher = doors.at(door).actor<dispatcher_actor>("dispatcher"))
      caf::anon_send(dispatcher, std::move(message));
    pass(0s);
  }

  /// Asks the actor of that role on each of the hosts that runs, which takes no time.
  template <class Handle, class Answer>
  std::vector<Answer> survey_all(std::span<const machine> hosts, std::string_view role) {
    std::vector<Handle> asked;
    for (const machine& each : hosts)
      if (const auto actor = each.actor<Handle>(role); actor && each.is_running())
        asked.push_back(actor);
    const auto answers = std::make_shared<std::vector<Answer>>();
    // CAF 0.17 reads through a null pointer when it spawns a function without arguments.
    const auto ask = [answers](caf::event_based_actor* self, const std::vector<Handle>& actors) {
      for (const Handle& actor : actors)
        self->request(actor, caf::infinite, survey{})
            .then([answers](Answer& answer) { answers->push_back(std::move(answer)); },
                  [](const caf::error&) {});
    };
    world.system.spawn(ask, asked);
    pass(0s);
    return std::move(*answers);
  }

  /// Whether a fault that begins now meets work.
  [[nodiscard]] bool is_working(const machine& host) const {
    return is_door(host) ? !options.is_idle() : host.step_end > world.now();
  }

  scenario described;
  cluster_options options;
  std::mt19937_64 random;
  bool one_node;
  std::optional<std::string> failure;
  virtual_world world;
  virtual_network network;
  std::vector<machine> machines;
  std::vector<machine> doors;
  std::vector<std::string> door_names;
  /// Time zero on the world's clock, less the time that was left out.
  instant zero;
  duration awake_until{};
  std::vector<applied_fault> faults;
  std::multimap<duration, std::function<void()>> fault_ends;
};

simulated_cluster::simulated_cluster(const scenario& described, cluster_options options)
    : state_(std::make_unique<state>(described, std::move(options))) {
  state& own = *state_;
  for (machine& each : own.doors)
    own.start(each);
  own.pass(0s);
  if (!own.one_node)
    for (machine& each : own.machines)
      own.start(each);
  const auto is_complete = [this, &own](std::uint32_t door) {
    const std::vector<instance_record> known = survey_instances(door);
    return known.size() == own.machines.size() &&
           std::ranges::count(known, instance_state::joining, &instance_record::state) == 0;
  };
  const instant give_up = own.world.now() + discovery_limit;
  do {
    if (own.world.now() >= give_up)
      throw std::runtime_error("the link is too slow for the nodes to find each other");
    own.pass(500ms);
  } while (!std::ranges::all_of(std::views::iota(0U, own.options.doors), is_complete));
  own.zero = own.world.now();
  if (own.has_automatic_pools()) // They may yet move.
    own.stay_awake(recovery_time);
}

simulated_cluster::~simulated_cluster() = default;

duration simulated_cluster::now() const {
  return state_->now();
}

void simulated_cluster::run_until(duration end) {
  for (auto& ends = state_->fault_ends; !ends.empty() && ends.begin()->first <= end;) {
    state_->pass_until(ends.begin()->first);
    ends.extract(ends.begin()).mapped()();
    state_->stay_awake(recovery_time);
  }
  state_->pass_until(end);
}

void simulated_cluster::send(submit_request request, std::uint32_t door) {
  state_->send(std::move(request), door);
}

void simulated_cluster::send(resume_request request, std::uint32_t door) {
  state_->send(request, door);
}

void simulated_cluster::send(cancel_request request, std::uint32_t door) {
  state_->send(request, door);
}

void simulated_cluster::inflict(const fault& what, std::uint32_t node) {
  ensure(!state_->one_node, "only a scenario with faults has nodes that can fail");
  machine& host = state_->host_of(node);
  if (host.crashed)
    return;
  state_->faults.push_back({what.kind, node, now(), what.length, state_->is_working(host)});
  if (auto end = state_->begin_fault(what, host))
    state_->fault_ends.emplace(now() + what.length, std::move(end));
  state_->stay_awake(recovery_time);
}

bool simulated_cluster::crash_actor(std::uint32_t node, std::string_view role) {
  const machine& host = state_->host_of(node);
  const auto actor = host.actor<caf::actor>(role);
  if (!actor || !host.is_running())
    return false;
  caf::anon_send_exit(actor, caf::exit_reason::kill);
  state_->pass(0s);
  state_->stay_awake(recovery_time);
  return true;
}

void simulated_cluster::cut_link(std::uint32_t one, std::uint32_t other) {
  state_->network.cut_off(state_->host_of(one).name, state_->host_of(other).name);
  state_->stay_awake(recovery_time);
}

void simulated_cluster::heal_link(std::uint32_t one, std::uint32_t other) {
  state_->network.heal(state_->host_of(one).name, state_->host_of(other).name);
  state_->stay_awake(recovery_time);
}

bool simulated_cluster::is_alive(std::uint32_t node) const {
  return static_cast<bool>(state_->host_of(node).node);
}

std::optional<layer_range> simulated_cluster::layers_of(std::uint32_t node) const {
  const machine& host = state_->machines.at(node);
  return host.has_loaded ? std::optional(host.layers) : std::nullopt;
}

std::vector<std::uint32_t> simulated_cluster::living_nodes() const {
  std::vector<std::uint32_t> living;
  for (std::uint32_t node = 0; node < state_->machines.size(); ++node)
    if (state_->machines[node].node)
      living.push_back(node);
  return living;
}

duration simulated_cluster::slowed_until() const {
  instant latest = state_->zero;
  for (const machine& each : state_->machines)
    latest = std::max(latest, each.slowed_step_end);
  return latest - state_->zero;
}

std::vector<instance_record> simulated_cluster::survey_instances(std::uint32_t door) {
  auto views =
      state_->survey_all<updater_actor, cluster_view>({&state_->doors.at(door), 1}, "updater");
  return views.empty() ? std::vector<instance_record>() : std::move(views.front().records);
}

std::uint64_t simulated_cluster::survey_backlog() {
  std::uint64_t bytes = 0;
  for (const auto* hosts : {&state_->machines, &state_->doors})
    for (const link_backlog& each : state_->survey_all<link_actor, link_backlog>(*hosts, "link"))
      bytes += each.bytes;
  return bytes;
}

std::uint64_t simulated_cluster::survey_failovers() {
  std::uint64_t count = 0;
  for (const service_totals& each :
       state_->survey_all<dispatcher_actor, service_totals>(state_->doors, "dispatcher"))
    count += each.failovers;
  return count;
}

std::vector<line_load> simulated_cluster::lines() const {
  return state_->network.lines();
}

std::uint64_t simulated_cluster::hang_ups() const {
  return state_->network.hang_ups();
}

std::vector<simulated_instance> simulated_cluster::instances() const {
  std::vector<simulated_instance> totals;
  for (const machine& each : state_->machines) {
    simulated_instance& total =
        totals.emplace_back(simulated_instance{.pool = each.pool, .layers = each.layers});
    for (const auto& [at, life] : each.lives) {
      total.busy += duration(life.busy_ns);
      total.served += life.served;
      total.preemptions += life.preemptions;
      total.transfers += life.transfers;
      total.transfer_time += duration(life.transfer_ns);
    }
  }
  return totals;
}

const std::vector<applied_fault>& simulated_cluster::faults() const {
  return state_->faults;
}

} // namespace troupe
