#include "actors/updater/updater.hpp"

#include "actors/hosting.hpp"
#include "actors/updater/own_records.hpp"
#include "actors/updater/view_changes.hpp"
#include "messages/service_records.hpp"

#include <set>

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

class updater {
public:
  using handle = updater_actor;
  static constexpr const char* name = "updater";

  updater(handle::pointer self, std::uint32_t life, record_mirror mirror, record_mirror listing)
      : self_(self), mirror_(std::move(mirror)), listing_(std::move(listing)),
        own_(std::uint64_t{life} << 32, now()) {}

  handle::behavior_type make_behavior() {
    return {[this](wiring& current) {
              if (wiring_.link && current.link != wiring_.link) {
                peers_ = {};
                links_ = {};
              }
              wiring_ = std::move(current);
              own_.declare_all_next();
              begin_round();
            },
            [this](service_table& current) {
              node_ = std::move(current.state);
              const bool has_new_actors = services_ != current.services;
              services_ = std::move(current.services);
              tells_all_ = tells_all_ || has_new_actors;
              if (own_.outlook(node_, now()) != outlook_)
                declare_change();
              else if (has_new_actors)
                share_view();
            },
            [this](announce& news) {
              if (ended_.contains(news.instance))
                return;
              if (!news.is_partial) {
                replace(news.instance, std::move(news.records), news.has_listed);
                return;
              }
              own_.update_loads(news.instance, std::move(news.records));
              declare_soon();
            },
            [this](const peer_lost& lost) {
              ended_.insert(lost.peer);
              replace(lost.peer, {}, false);
            },
            [this](peer_list& peers) { meet(std::move(peers)); },
            [this](link_table& links) {
              links_ = std::move(links);
              share_view();
            },
            [this](refresh) { share_view(); },
            [this](survey) {
              if (loads_due_) {
                declare(occasion::load);
                share_view();
              }
              auto answer = self_->make_response_promise<cluster_view>();
              with_view([answer](cluster_view view) mutable { answer.deliver(std::move(view)); },
                        [answer](const caf::error& error) mutable { answer.deliver(error); });
              return answer;
            },
            [this](tick) { do_what_is_due(); }};
  }

private:
  enum class occasion : std::uint8_t { load, change, round };

  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void replace(address instance, std::vector<instance_record> records, bool has_listed) {
    own_records::replacement done = own_.replace(instance, std::move(records), has_listed);
    if (!done.withdrawn.empty())
      self_->send(wiring_.registry, withdraw_records{std::move(done.withdrawn)});
    if (done.is_urgent)
      declare_change();
    else
      declare_soon();
  }

  void meet(peer_list peers) {
    const bool has_newcomer = !std::ranges::includes(peers_.connected, peers.connected, {},
                                                     &node_hello::node, &node_hello::node);
    peers_ = std::move(peers);
    if (wiring_.registry)
      self_->send(wiring_.registry, peers_);
    if (has_newcomer) {
      own_.declare_all_next();
      declare_soon();
    }
    share_view();
  }

  void declare_soon() {
    loads_due_ = last_declared_ + load_period;
    do_what_is_due();
  }

  void do_what_is_due() {
    if (now() >= round_due_) {
      begin_round();
    } else if (loads_due_ && now() >= *loads_due_) {
      declare(occasion::load);
      share_view();
    }
    alarm_.set(self_, std::min(round_due_, loads_due_.value_or(round_due_)));
  }

  /// Renews every record, and gives every actor its view, since their decisions also go by time.
  void begin_round() {
    round_due_ = now() + period;
    alarm_.set(self_, round_due_);
    tells_all_ = true;
    declare(occasion::round);
    share_view();
  }

  void declare_change() {
    if (listing_)
      listing_(own_.listing(node_));
    declare(occasion::change);
    share_view();
  }

  void declare(occasion cause) {
    last_declared_ = now();
    loads_due_.reset();
    declare_records declaration{{}, lifetime};
    if (cause != occasion::load || own_.declares_all())
      declaration.outlook = outlook_ = own_.outlook(node_, now());
    own_records::declaration own =
        own_.take_declaration(wiring_.incarnation, cause == occasion::round);
    declaration.records = std::move(own.records);
    declaration.renewal = own.renewal;
    if (mirror_)
      mirror_(declaration.records);
    if (!wiring_.registry || (declaration.records.empty() && declaration.outlook.node == 0))
      return;
    // A refusal or a silence is mended in the next round.
    self_->request(wiring_.registry, registry_timeout, std::move(declaration))
        .then(
            [this](const declared& answer) {
              if (!answer.lacks_records)
                return;
              own_.declare_all_next();
              declare_change();
            },
            [](const caf::error&) {});
  }

  [[nodiscard]] bool is_in_reach(std::uint64_t node) const {
    return node == wiring_.incarnation ||
           std::ranges::binary_search(peers_.connected, node, {}, &node_hello::node);
  }

  [[nodiscard]] bool is_usable(const instance_record& record) {
    if (record.is<declared_value>() || !is_in_reach(record.instance.node))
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
              std::erase_if(live.outlooks,
                            [this](const node_outlook& each) { return !is_in_reach(each.node); });
              use(cluster_view{std::move(live.records), peers_, links_, std::move(live.outlooks)});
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
        [this](cluster_view view) {
          share(std::move(view));
          finish_sharing();
        },
        // The balancers keep their last view: serving never depends on the registry.
        [this](const caf::error&) { finish_sharing(); });
  }

  /// Between rounds, a balancer hears only of its own service, and loads concern only it and the
  /// placer.
  void share(cluster_view view) {
    const view_changes changes = compare_views(shared_.records, view.records);
    const bool tells_all = std::exchange(tells_all_, false) || view.links != shared_.links;
    const auto tell = [&](const std::string& service, const balancer_actor& balancer) {
      const auto part = records_of(view.records, service);
      self_->send(balancer, cluster_view{std::vector(part.begin(), part.end()), {}, view.links});
    };
    if (tells_all)
      for (const auto& [service, actors] : services_)
        tell(service, actors.balancer);
    else
      for (const std::string& service : changes.services)
        if (const auto found = services_.find(service); found != services_.end())
          tell(service, found->second.balancer);
    if (wiring_.placer)
      self_->send(wiring_.placer, view);
    if (tells_all || changes.is_more_than_load || view.peers != shared_.peers ||
        view.outlooks != shared_.outlooks) {
      self_->send(wiring_.catalog, view);
      self_->send(wiring_.gateway, view);
    }
    shared_ = std::move(view);
  }

  void finish_sharing() {
    sharing_ = false;
    if (std::exchange(share_again_, false))
      share_view();
  }

  handle::pointer self_;
  record_mirror mirror_;
  record_mirror listing_;
  wiring wiring_;
  node_state node_;
  std::map<std::string, service_wiring> services_;
  /// The connected peers are in order of `node`.
  peer_list peers_;
  link_table links_;
  own_records own_;
  /// An instance that is told to stop first reads its earlier mail, and may announce itself again.
  std::set<address> ended_;
  /// The last outlook that was declared, and the last view that was shared.
  node_outlook outlook_;
  cluster_view shared_;
  /// Whether the next view goes to every actor, changed or not.
  bool tells_all_ = false;
  std::set<address> malformed_;
  instant last_declared_{};
  instant round_due_{};
  std::optional<instant> loads_due_;
  alarm alarm_;
  bool sharing_ = false;
  bool share_again_ = false;
};

} // namespace

updater_actor spawn_updater(caf::actor_system& system, std::uint32_t life, record_mirror mirror,
                            record_mirror listing) {
  return spawn_hosted<updater>(system, life, std::move(mirror), std::move(listing));
}

} // namespace troupe
