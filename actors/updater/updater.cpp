#include "actors/updater/updater.hpp"

#include "actors/hosting.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto period = 1s;
/// A record lives long enough that a few late announcements cost nothing.
constexpr auto lifetime = 5s;
/// Loads change with every step; other nodes hear of them this often at most.
constexpr auto load_period = 100ms;
constexpr auto registry_timeout = 2s;

bool can_work(const instance_record& record) {
  if (const auto* batches = std::get_if<batcher_details>(&record.details))
    return is_batched(batches->kind) && batches->terms.max_items > 0 && batches->terms.max_cost > 0;
  const auto* details = std::get_if<generator_details>(&record.details);
  return details == nullptr ||
         (record.layers.begin < record.layers.end && record.layers.end <= details->model_layers &&
          details->role <= instance_role::decode &&
          (record.state == instance_state::joining ||
           (record.context > 0 && record.batch_size > 0)));
}

bool is_well_formed(const instance_record& record) {
  const auto is_time = [](float seconds) { return seconds >= 0 && seconds < 1e6F; };
  return is_time(record.load.step_seconds) && is_time(record.load.token_seconds) &&
         record.load.expert_share >= 0 && record.load.expert_share <= 1 &&
         record.load.chosen_share > 0 && record.load.chosen_share <= 1 &&
         record.state <= instance_state::joining && can_work(record) &&
         (has_card(record.kind()) || record.fingerprint == fingerprint_of(record.kind()));
}

bool differ_in_load_alone(instance_record left, const instance_record& right) {
  left.load = right.load;
  left.version = right.version;
  return left == right;
}

class updater {
public:
  using handle = updater_actor;
  static constexpr const char* name = "updater";

  updater(handle::pointer self, std::uint32_t life, record_mirror mirror)
      : self_(self), mirror_(std::move(mirror)), version_(std::uint64_t{life} << 32) {}

  handle::behavior_type make_behavior() {
    return {[this](wiring& current) {
              if (wiring_.link && current.link != wiring_.link) {
                peers_ = {};
                links_ = {};
              }
              wiring_ = std::move(current);
              declare();
              share_view();
            },
            [this](service_table& current) {
              if (std::exchange(services_, current.services) != current.services)
                share_view();
            },
            [this](announce& news) { replace(news.instance, std::move(news.records)); },
            [this](const peer_lost& lost) { replace(lost.peer, {}); },
            [this](peer_list& peers) {
              peers_ = std::move(peers);
              if (wiring_.registry)
                self_->send(wiring_.registry, peers_);
              declare_by(last_declared_ + load_period); // For the newcomers.
              share_view();
            },
            [this](link_table& links) {
              links_ = std::move(links);
              share_view();
            },
            [this](refresh) { share_view(); },
            [this](survey) {
              if (due_ < last_declared_ + period)
                declare();
              auto answer = self_->make_response_promise<cluster_view>();
              with_view([answer](const cluster_view& view) mutable { answer.deliver(view); },
                        [answer](const caf::error& error) mutable { answer.deliver(error); });
              return answer;
            },
            [this](tick) { declare_by(due_); }};
  }

private:
  void replace(address instance, std::vector<instance_record> records) {
    std::vector<instance_record> earlier = std::exchange(own_[instance], std::move(records));
    const std::vector<instance_record>& current = own_[instance];
    if (!current.empty() && std::ranges::equal(earlier, current, differ_in_load_alone)) {
      declare_by(last_declared_ + load_period);
      return;
    }
    std::erase_if(earlier, [&current](instance_record& record) {
      return std::ranges::count(current, record.id, &instance_record::id) > 0;
    });
    for (instance_record& record : earlier)
      record.version = version_;
    if (current.empty())
      own_.erase(instance);
    if (!earlier.empty())
      self_->send(wiring_.registry, withdraw_records{std::move(earlier)});
    declare();
    share_view();
  }

  void declare_by(instant due) {
    due_ = std::min(due_, due);
    if (due_ > self_->clock().now()) {
      alarm_.set(self_, due_);
      return;
    }
    declare();
    share_view();
  }

  void declare() {
    last_declared_ = self_->clock().now();
    due_ = last_declared_ + period;
    alarm_.set(self_, due_);
    declare_records declaration{{}, lifetime};
    for (const auto& [instance, records] : own_)
      for (const instance_record& record : records)
        declaration.records.emplace_back(record).version = ++version_;
    if (mirror_)
      mirror_(declaration.records);
    // A refusal or a silence is mended by the next period's declaration.
    if (wiring_.registry && !declaration.records.empty())
      self_->request(wiring_.registry, registry_timeout, std::move(declaration))
          .then([](const declared&) {}, [](const caf::error&) {});
  }

  [[nodiscard]] bool is_usable(const instance_record& record) {
    if (record.is<declared_value>())
      return false;
    const std::uint64_t node = record.instance.node;
    if (node != wiring_.incarnation &&
        std::ranges::count(peers_.connected, node, &node_hello::node) == 0)
      return false;
    if (is_well_formed(record))
      return true;
    if (malformed_.insert(record.instance).second)
      spdlog::warn("skipping a malformed record of {} from {}", record.id.service,
                   record.node_name);
    return false;
  }

  template <class Use, class Fail>
  void with_view(Use use, Fail fail) {
    self_->request(wiring_.registry, registry_timeout, list_records{})
        .then(
            [this, use](record_list& live) mutable {
              std::erase_if(live.records, [this](const auto& each) { return !is_usable(each); });
              use(cluster_view{std::move(live.records), peers_, links_});
            },
            std::move(fail));
  }

  void share_view() {
    if (!wiring_.registry)
      return;
    if (std::exchange(sharing_, true)) {
      share_again_ = true;
      return;
    }
    with_view(
        [this](const cluster_view& view) {
          std::map<std::string_view, std::vector<instance_record>> parts;
          for (const instance_record& record : view.records)
            parts[record.id.service].push_back(record);
          for (const auto& [service, actors] : services_)
            self_->send(actors.balancer, cluster_view{std::move(parts[service]), {}, view.links});
          self_->send(wiring_.catalog, view);
          if (wiring_.placer)
            self_->send(wiring_.placer, view);
          self_->send(wiring_.gateway, view);
          finish_sharing();
        },
        // The balancers keep their last view: serving never depends on the registry.
        [this](const caf::error&) { finish_sharing(); });
  }

  void finish_sharing() {
    sharing_ = false;
    if (std::exchange(share_again_, false))
      share_view();
  }

  handle::pointer self_;
  record_mirror mirror_;
  wiring wiring_;
  std::map<std::string, service_wiring> services_;
  peer_list peers_;
  link_table links_;
  std::map<address, std::vector<instance_record>> own_;
  std::set<address> malformed_;
  std::uint64_t version_;
  instant last_declared_{};
  instant due_{};
  alarm alarm_;
  bool sharing_ = false;
  bool share_again_ = false;
};

} // namespace

updater_actor spawn_updater(caf::actor_system& system, std::uint32_t life, record_mirror mirror) {
  return spawn_hosted<updater>(system, life, std::move(mirror));
}

} // namespace troupe
