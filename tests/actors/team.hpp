#pragma once

#include "actors/dispatcher/generation_policy.hpp"
#include "actors/instance/scheduler.hpp"
#include "actors/link/packet_cutting.hpp"
#include "base/ensure.hpp"
#include "tests/actors/paged_engine.hpp"
#include "tests/actors/scripted.hpp"

#include <deque>
#include <random>
#include <variant>

namespace troupe::test {

inline constexpr address front_door{1, 1};

using packet = std::variant<orders, step_report, instance_traffic>;

template <class Packet>
std::vector<Packet> pieces_of(Packet whole) {
  std::vector<Packet> pieces;
  cut_for_wire(std::move(whole), [&pieces](Packet piece) { pieces.push_back(std::move(piece)); });
  return pieces;
}

struct teammate {
  teammate(const engine_limits& limits, const scheduling_settings& settings)
      : model(make_paged_engine(limits)), policy(make_scheduler(model->limits(), settings)) {}

  std::unique_ptr<paged_engine> model;
  std::unique_ptr<scheduler> policy;
  std::optional<step> running;
  std::size_t computed = 0;
  std::size_t most_entries = 0;
};

/// A dispatcher and its instances. Each connection keeps its order, and all else is left to a seed.
struct team {
  explicit team(unsigned seed = 1) : random(seed) {}

  address add(layer_range layers, std::uint32_t pages = 256, scheduler_kind kind = {}) {
    engine_limits limits = small_limits(pages);
    limits.layers = layers;
    return add_engine(limits, kind);
  }

  address add_engine(const engine_limits& limits, scheduler_kind kind = {}) {
    const address at{members.size() + 2, 1};
    members.try_emplace(at, limits, scheduling_settings{kind});
    return at;
  }

  std::shared_ptr<recorded_reply> ask(const std::string& prompt, std::uint32_t tokens) {
    auto reply = std::make_shared<recorded_reply>();
    door.generate({++last_id, {{{{prompt.begin(), prompt.end()}, tokens}}}, reply}, now);
    post_decisions();
    return reply;
  }

  void post_decisions() {
    for (dispatch_decisions decided;
         !(decided = door.take_decisions()).leases.empty() || !decided.mail.empty();) {
      for (auto& [to, mail] : decided.mail)
        wires[{front_door, to}].emplace_back(std::move(mail));
      std::ranges::copy(decided.leases.ends, std::back_inserter(ends));
      for (const lease_request& request : decided.leases.requests) {
        lease_grant grant = choose(request);
        grant.lease = request.lease;
        door.start(grant, now);
      }
    }
  }

  void post_mail(address at) {
    teammate& sender = members.at(at);
    if (!sender.running)
      if (step next = sender.policy->next_step(); !next.empty())
        sender.running = std::move(next);
    instance_mail mail = sender.policy->take_mail();
    for (auto& [to, report] : mail.reports) {
      report.from = at;
      wires[{at, to}].emplace_back(std::move(report));
    }
    for (auto& [to, traffic] : mail.traffic) {
      traffic.from = at;
      for (instance_traffic& piece : pieces_of(std::move(traffic)))
        wires[{at, to}].emplace_back(std::move(piece));
    }
  }

  void deliver(address to, packet sent) {
    if (auto* report = std::get_if<step_report>(&sent)) {
      door.receive(std::move(*report), now);
      post_decisions();
      return;
    }
    if (!members.contains(to)) // It has died.
      return;
    if (auto* given = std::get_if<orders>(&sent))
      members.at(to).policy->apply(std::move(*given));
    else
      members.at(to).policy->receive(std::get<instance_traffic>(std::move(sent)));
    post_mail(to);
  }

  void finish_step(address at) {
    teammate& worker = members.at(at);
    const step done = *std::exchange(worker.running, std::nullopt);
    for (const step_entry& entry : done.entries())
      worker.computed += entry.tokens.size();
    worker.most_entries = std::max(worker.most_entries, done.entries().size());
    step_result result = worker.model->run(done);
    result.time = step_time;
    worker.policy->complete(std::move(result));
    post_mail(at);
  }

  /// Returns false if nothing can happen.
  bool advance() {
    std::vector<std::pair<address, address>> choices; // A wire, or an instance twice.
    for (const auto& [ends_of, queue] : wires)
      if (!queue.empty() && !holds(ends_of.first, queue.front()))
        choices.push_back(ends_of);
    for (const auto& [at, each] : members)
      if (each.running)
        choices.emplace_back(at, at);
    if (choices.empty())
      return false;
    const auto [from, to] = choices[random() % choices.size()];
    if (from == to) {
      finish_step(to);
      return true;
    }
    packet next = std::move(wires[{from, to}].front());
    wires[{from, to}].pop_front();
    deliver(to, std::move(next));
    return true;
  }

  void run(std::size_t most = 1'000'000) {
    for (std::size_t events = 0; events < most && advance();)
      ensure(++events < 1'000'000, "the work ends");
  }

  void pass(duration time) {
    now += time;
    for (auto& [at, each] : members) {
      each.policy->advance(now);
      post_mail(at);
    }
    run();
  }

  /// The two lose their connection, with all that was on it.
  void cut(address one, address other) {
    for (const auto& [near, far] : {std::pair(one, other), std::pair(other, one)})
      wires.erase({near, far});
    for (const auto& [near, far] : {std::pair(one, other), std::pair(other, one)}) {
      members.at(near).policy->drop({far.node});
      post_mail(near);
    }
  }

  [[nodiscard]] bool is_clean() const {
    return door.idle() && std::ranges::all_of(members, [](const auto& each) {
             const instance_load load = each.second.policy->load();
             return each.second.policy->idle() && load.kv_used_tokens == 0 && load.backlogs.empty();
           });
  }

  std::shared_ptr<const model_card> card = scripted_card_once();
  generation_policy door{front_door, {}, card->tokens};
  std::map<address, teammate> members;
  std::map<std::pair<address, address>, std::deque<packet>> wires;
  std::function<lease_grant(const lease_request&)> choose;
  std::function<bool(address, const packet&)> holds = [](address, const packet&) { return false; };
  std::vector<lease_end> ends;
  std::mt19937 random;
  instant now{std::chrono::hours(1)};
  duration step_time{};
  request_id last_id = 0;

  static std::shared_ptr<const model_card> scripted_card_once() {
    static const auto made = scripted_card();
    return made;
  }
};

} // namespace troupe::test
