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

namespace troupe {
namespace {

using namespace std::chrono_literals;

const std::string door_name = "door";
/// After this long, every load that work left behind has been announced.
constexpr duration settling_time = 2s;
constexpr duration discovery_limit = 1min;

struct machine {
  /// They sort in the order of the pools, which is how balancers break ties.
  std::string name;
  std::size_t pool = 0;
  /// The machine's node; null while it is dead, and where all machines are one node.
  node_actor node;
  virtual_world::process process = 0;
  /// The faults that are under way.
  bool crashed = false;
  unsigned outages = 0;
  unsigned freezes = 0;
  std::list<double> slow_downs;
  instant step_end;
  /// The last report of each life of its instance.
  std::map<address, instance_load> lives;
  layer_range layers;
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
        one_node(cluster.faults.empty() && cluster.link.delay == 0s && !cluster.link.bytes_per_s),
        network(world, cluster.link) {
    for (scenario_pool& pool : described.pools)
      pool.device.transfer_bytes_per_s = described.link.bytes_per_s;
    for (std::size_t pool = 0; pool < described.pools.size(); ++pool)
      for (std::uint32_t i = 0; i < described.pools[pool].count; ++i)
        machines.push_back({fmt::format("{:06}", machines.size()), pool});
  }

  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() { // NOLINT(bugprone-exception-escape)
    for (machine& each : machines)
      kill(each);
    if (door)
      caf::anon_send_exit(door, caf::exit_reason::user_shutdown);
    world.run();
  }

  node_actor start_node(const std::string& name, std::span<machine> hosted) {
    const std::string& model = described.model_name;
    node_plan plan{name, random() | 1, {model}};
    plan.on_start = [this, name](const std::string& role, const caf::strong_actor_ptr& actor) {
      watch(name, role, actor);
    };
    plan.on_end = [this](const std::string& reason) { note_failure(reason); };
    plan.mirror = [this, hosted](const std::vector<instance_record>& records) {
      for (const instance_record& record : records)
        note_record(hosted[record.id.coordinates.front()], record);
    };
    if (!one_node) {
      plan.cluster = network.join(name, {door_name});
      plan.cluster.gossip = options.full_mesh || shares_work(described);
    }
    deployment planned{{{model, options.card, described.admission}}};
    for (machine& each : hosted)
      planned.devices.push_back(plan_device(each));
    node_actor node = spawn_node(world.system, std::move(plan));
    caf::anon_send(node, std::move(planned));
    if (name != door_name)
      caf::anon_send(node, endpoint_list{{door_name}});
    return node;
  }

  device_plan plan_device(machine& host) {
    const scenario_pool& pool = described.pools[host.pool];
    const auto load = [this, &host, &pool](layer_range layers) {
      host.layers = layers;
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
  void watch(const std::string& node, const std::string& role, const caf::strong_actor_ptr& actor) {
    if (node == door_name && role.starts_with("dispatcher"))
      dispatcher = caf::actor_cast<dispatcher_actor>(actor);
    if (node == door_name && role == "updater")
      updater = caf::actor_cast<updater_actor>(actor);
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
    if (!options.full_mesh && described.pools[host.pool].span_limits.empty())
      network.spare_records(host.name);
    host.process = world.start_process([&] { host.node = start_node(host.name, {&host, 1}); });
  }

  void kill(machine& host) {
    if (!host.node)
      return;
    network.unplug(host.name);
    caf::anon_send_exit(std::exchange(host.node, nullptr), caf::exit_reason::kill);
    world.thaw(host.process);
    world.run();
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
  void send(Message message) {
    caf::anon_send(dispatcher, std::move(message));
    pass(0s);
  }

  scenario described;
  cluster_options options;
  std::mt19937_64 random;
  bool one_node;
  std::optional<std::string> failure;
  virtual_world world;
  virtual_network network;
  std::vector<machine> machines;
  node_actor door;
  dispatcher_actor dispatcher;
  updater_actor updater;
  /// Time zero on the world's clock, less the time that was left out.
  instant zero;
  duration awake_until{};
  std::vector<applied_fault> faults;
  std::multimap<duration, std::function<void()>> fault_ends;
};

simulated_cluster::simulated_cluster(const scenario& described, cluster_options options)
    : state_(std::make_unique<state>(described, std::move(options))) {
  state& own = *state_;
  own.door = own.start_node(door_name, own.one_node ? own.machines : std::span<machine>());
  own.pass(0s);
  if (!own.one_node)
    for (machine& each : own.machines)
      own.start(each);
  const auto is_complete = [&own](const std::vector<instance_record>& known) {
    return known.size() == own.machines.size() &&
           std::ranges::count(known, instance_state::joining, &instance_record::state) == 0;
  };
  const instant give_up = own.world.now() + discovery_limit;
  do {
    if (own.world.now() >= give_up)
      throw std::runtime_error("the link is too slow for the nodes to find each other");
    own.pass(500ms);
  } while (!is_complete(survey_instances()));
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

void simulated_cluster::send(submit_request request) {
  state_->send(std::move(request));
}

void simulated_cluster::send(resume_request request) {
  state_->send(request);
}

void simulated_cluster::send(cancel_request request) {
  state_->send(request);
}

void simulated_cluster::inflict(const fault& what, std::uint32_t node) {
  ensure(!state_->one_node, "only a scenario with faults has nodes that can fail");
  machine& host = state_->machines.at(node);
  if (host.crashed)
    return;
  state_->faults.push_back(
      {what.kind, node, now(), what.length, host.step_end > state_->world.now()});
  if (auto end = state_->begin_fault(what, host))
    state_->fault_ends.emplace(now() + what.length, std::move(end));
  state_->stay_awake(recovery_time);
}

void simulated_cluster::cut_link(std::uint32_t node, std::optional<std::uint32_t> other,
                                 duration length) {
  state& own = *state_;
  const machine& host = own.machines.at(node);
  const std::string& far_end = other ? own.machines.at(*other).name : door_name;
  own.faults.push_back(
      {fault_kind::partition, node, now(), length, host.step_end > own.world.now()});
  own.network.cut_off(host.name, far_end);
  own.fault_ends.emplace(now() + length,
                         [&own, &host, &far_end] { own.network.heal(host.name, far_end); });
  own.stay_awake(recovery_time);
}

std::vector<std::uint32_t> simulated_cluster::living_nodes() const {
  std::vector<std::uint32_t> living;
  for (std::uint32_t node = 0; node < state_->machines.size(); ++node)
    if (state_->machines[node].node)
      living.push_back(node);
  return living;
}

std::vector<instance_record> simulated_cluster::survey_instances() {
  std::vector<instance_record> records;
  const auto ask = [&records](caf::event_based_actor* self, const updater_actor& updater) {
    self->request(updater, caf::infinite, survey{}).then([&records](cluster_view& view) {
      records = std::move(view.records);
    });
  };
  state_->world.system.spawn(ask, state_->updater);
  state_->pass(0s);
  return records;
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
