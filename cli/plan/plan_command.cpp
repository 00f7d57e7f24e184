#include "cli/plan/plan_command.hpp"

#include "cli/plan/search.hpp"
#include "cli/simulate/read_scenario.hpp"
#include "cli/simulate/summary.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>

namespace troupe::cli {
namespace {

namespace json = boost::json;

struct latency_target {
  /// The figure's name, as in "ttft.p99".
  std::string name;
  latency_kind kind = latency_kind::first_token;
  double percent = 0;
  double limit_s = 0;
};

latency_target parse_target(const std::string& text) try {
  constexpr std::array<std::string_view, 3> kinds{"ttft", "gap", "e2e"}; // As in latency_kind.
  const std::size_t dot = text.find(".p");
  const std::size_t equals = text.find('=', dot);
  if (equals == text.npos)
    throw std::invalid_argument("write it as in ttft.p99=2s");
  const auto* kind = std::ranges::find(kinds, text.substr(0, dot));
  if (kind == kinds.end())
    throw std::invalid_argument("the latencies are ttft, gap and e2e");
  double percent = 0;
  const char* end = std::from_chars(&text[dot + 2], &text[equals], percent).ptr;
  const bool is_percentile = end == &text[equals] && percent > 0 && percent <= 100;
  if (!is_percentile)
    throw std::invalid_argument("the percentile must be above 0 and at most 100");
  const duration limit = parse_duration(text.substr(equals + 1));
  if (limit <= duration::zero())
    throw std::invalid_argument("the time must be above 0");
  return {text.substr(0, equals), static_cast<latency_kind>(kind - kinds.begin()), percent,
          to_seconds(limit)};
} catch (const std::invalid_argument& error) {
  throw std::runtime_error(fmt::format("--target {}: {}", text, error.what()));
}

/// Simulates a scenario at other sizes and rates, each once.
class trial_runner {
public:
  trial_runner(const experiment& run, const std::vector<latency_target>& targets)
      : run_(run), targets_(targets) {}

  /// Returns the seconds that a cluster reaches for each target.
  const std::vector<double>& figures(const node_counts& counts, double scale = 1) {
    const auto [entry, is_new] = known_.try_emplace({counts, scale});
    if (is_new) {
      const latency_distribution times(simulate_with(counts, scale));
      for (const latency_target& target : targets_)
        entry->second.push_back(times.at(target.kind, target.percent));
    }
    return entry->second;
  }

  double strain(const node_counts& counts, double scale = 1) {
    const std::vector<double>& reached = figures(counts, scale);
    double worst = 0;
    for (std::size_t i = 0; i < reached.size(); ++i)
      worst = std::max(worst, reached[i] / targets_[i].limit_s);
    return worst;
  }

  [[nodiscard]] std::size_t simulations() const { return known_.size(); }

private:
  simulation_result simulate_with(const node_counts& counts, double scale) {
    scenario cluster = run_.cluster;
    cluster.faults.clear(); // They name nodes that another cluster need not have.
    for (std::size_t i = 0; i < counts.size(); ++i)
      cluster.pools[i].count = counts[i];
    std::erase_if(cluster.pools, [](const scenario_pool& pool) { return pool.count == 0; });
    const auto show_progress = [this](std::size_t ended) {
      if (meter_.is_due())
        fmt::print(stderr, "simulation {}: {} of {} requests have ended\n", simulations(), ended,
                   run_.trace.size());
    };
    return simulate(cluster, scale_rate(run_.trace, scale), {run_.seed, show_progress});
  }

  const experiment& run_;
  const std::vector<latency_target>& targets_;
  std::map<std::pair<node_counts, double>, std::vector<double>> known_;
  progress_meter meter_;
};

/// The only prefill pool and the only decode pool, if their machines are alike.
std::optional<std::pair<std::size_t, std::size_t>> find_twin_pools(const scenario& cluster) {
  std::map<instance_role, std::vector<std::size_t>> by_role;
  for (std::size_t i = 0; i < cluster.pools.size(); ++i)
    by_role[cluster.pools[i].scheduling.role].push_back(i);
  const std::vector<std::size_t>& prefill = by_role[instance_role::prefill];
  const std::vector<std::size_t>& decode = by_role[instance_role::decode];
  const auto machine_of = [&cluster](std::size_t index) {
    const scenario_pool& pool = cluster.pools[index];
    return std::tie(pool.cost, pool.device.memory_bytes, pool.device.step_time,
                    pool.device.overhead);
  };
  if (prefill.size() != 1 || decode.size() != 1 || machine_of(prefill[0]) != machine_of(decode[0]))
    return std::nullopt;
  return std::pair(prefill[0], decode[0]);
}

struct role_split {
  std::uint32_t prefill = 0;
  std::uint32_t decode = 0;
  /// The multiple of the trace's rate that it holds.
  double scale = 0;
};

struct plan {
  std::vector<latency_target> targets;
  std::uint32_t survive = 0;
  verdict found;
  double cost = 0;
  /// For each target, the worst figure over all losses.
  std::vector<double> reached;
  /// Requests a second in the trace; nothing if they all arrive at once.
  std::optional<double> rate;
  /// The highest multiple of that rate which the scenario's own cluster holds.
  std::optional<double> held_scale;
  /// The best use of that cluster's machines, if they can change roles.
  std::optional<role_split> split;
  std::size_t simulations = 0;
};

plan make_plan(const experiment& run, const std::vector<latency_target>& targets,
               std::uint32_t survive) {
  std::vector<pool_offer> offers;
  node_counts given;
  for (const scenario_pool& pool : run.cluster.pools) {
    offers.push_back({pool.count, pool.cost, pool.is_specialised()});
    given.push_back(pool.count);
  }
  trial_runner trials(run, targets);
  plan made{.targets = targets,
            .survive = survive,
            .found = find_cheapest(
                offers, survive, [&](const node_counts& counts) { return trials.strain(counts); }),
            .reached = std::vector<double>(targets.size()),
            .rate = arrival_rate(run.trace)};
  made.cost = cost_of(offers, made.found.cluster);
  for (const node_counts& survivors : after_losses(made.found.cluster, survive))
    std::ranges::transform(made.reached, trials.figures(survivors), made.reached.begin(),
                           std::ranges::max);
  const auto holds = [&](const node_counts& cluster, double scale) {
    return std::ranges::all_of(after_losses(cluster, survive), [&](const node_counts& survivors) {
      return trials.strain(survivors, scale) <= 1;
    });
  };
  if (made.rate)
    made.held_scale = find_highest_scale(std::bind_front(holds, given));
  if (const auto twins = find_twin_pools(run.cluster); twins && made.rate) {
    const std::uint32_t nodes = given[twins->first] + given[twins->second];
    const held_split best = find_best_split(nodes, {given[twins->first], made.held_scale},
                                            [&](std::uint32_t prefill, double scale) {
                                              node_counts cluster = given;
                                              cluster[twins->first] = prefill;
                                              cluster[twins->second] = nodes - prefill;
                                              return holds(cluster, scale);
                                            });
    if (best.scale)
      made.split = {best.first, nodes - best.first, *best.scale};
  }
  made.simulations = trials.simulations();
  return made;
}

std::string describe_rate(const plan& made, const std::string& losses) {
  if (!made.rate)
    return "The requests all arrive at once, so there is no rate to scale.\n";
  const std::string subject = "The scenario's own cluster" + losses;
  if (!made.held_scale)
    return fmt::format("{} misses the targets even at {:.4g} requests a second.\n", subject,
                       *made.rate * lowest_scale);
  const std::string rate = fmt::format("{:.4g} requests a second, {:.3g} times the rate given",
                                       *made.rate * *made.held_scale, *made.held_scale);
  return *made.held_scale >= highest_scale
             ? fmt::format("{} still holds {}; these are too few to find its limit.\n", subject,
                           rate)
             : fmt::format("{} holds {}.\n", subject, rate);
}

std::string describe_split(const plan& made) {
  if (!made.split)
    return "";
  return fmt::format(
      "Its best split, {} for prefill and {} for decode, holds {:.4g} requests a second.\n",
      made.split->prefill, made.split->decode, *made.rate * made.split->scale);
}

std::string to_text(const plan& made, const scenario& cluster) {
  const std::string losses =
      made.survive == 0 ? "" : fmt::format(", with any {} of its nodes lost,", made.survive);
  std::string text =
      made.found.meets()
          ? fmt::format("The cheapest cluster that{} meets the targets costs {:.10g}:\n", losses,
                        made.cost)
          : fmt::format("No cluster within the pools' counts{} meets the targets. The nearest miss "
                        "costs {:.10g}:\n",
                        losses, made.cost);
  for (std::size_t i = 0; i < cluster.pools.size(); ++i)
    text += fmt::format("{:>6} x {}\n", made.found.cluster[i],
                        pool_label(cluster.pools[i].name, part_of(cluster.pools[i])));
  text += fmt::format("\n{:<14}{:>10}{:>10}\n", "milliseconds", "target", "reached");
  for (std::size_t i = 0; const latency_target& target : made.targets) {
    const double reached = made.reached[i++];
    text += fmt::format("{:<14} {:>9} {:>9}{}\n", target.name, milliseconds_text(target.limit_s),
                        milliseconds_text(reached), reached > target.limit_s ? "  missed" : "");
  }
  return fmt::format("{}\n{}{}Simulations run: {}\n", text, describe_rate(made, losses),
                     describe_split(made), made.simulations);
}

std::string to_json(const plan& made, const scenario& cluster) {
  json::array pools;
  for (std::size_t i = 0; i < cluster.pools.size(); ++i)
    pools.push_back(json::object{{"name", cluster.pools[i].name},
                                 {"count", made.found.cluster[i]},
                                 {"part", part_of(cluster.pools[i])}});
  json::array targets;
  for (std::size_t i = 0; i < made.targets.size(); ++i)
    targets.push_back(json::object{{"name", made.targets[i].name},
                                   {"limit_s", made.targets[i].limit_s},
                                   {"reached_s", as_json(made.reached[i])}});
  json::value split;
  if (made.split)
    split = json::object{{"prefill", made.split->prefill},
                         {"decode", made.split->decode},
                         {"highest_requests_per_s", *made.rate * made.split->scale}};
  const json::object fields{
      {"met", made.found.meets()},
      {"cost", made.cost},
      {"pools", pools},
      {"targets", targets},
      {"survive", made.survive},
      {"highest_rate_scale", as_json(made.held_scale)},
      {"highest_requests_per_s",
       made.held_scale ? json::value(*made.held_scale * *made.rate) : json::value()},
      {"best_split", split},
      {"simulations", made.simulations}};
  return json::serialize(fields) + "\n";
}

} // namespace

int run_plan(const plan_options& options) {
  std::vector<latency_target> targets(options.targets.size());
  std::ranges::transform(options.targets, targets.begin(), parse_target);
  const experiment run = prepare_experiment(options.experiment);
  if (!run.cluster.faults.empty())
    fmt::print(stderr, "A plan leaves out the scenario's faults; see --survive.\n");
  const plan made = make_plan(run, targets, options.survive);
  fmt::print("{}", options.experiment.load.json ? to_json(made, run.cluster)
                                                : to_text(made, run.cluster));
  return made.found.meets() ? 0 : 1;
}

} // namespace troupe::cli
