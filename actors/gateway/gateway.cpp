#include "actors/gateway/gateway.hpp"

#include "actors/hosting.hpp"
#include "api/directory.hpp"
#include "api/functions/function_calls.hpp"
#include "api/router.hpp"
#include "base/log.hpp"

#include <caf/send.hpp>

#include <deque>
#include <random>
#include <stop_token>

namespace troupe {
namespace {

/// Asks a reader to route a large request, by a copy of the gateway's directory.
struct read_request {
  directory known;
  net::incoming_request request;
  std::shared_ptr<net::http_exchange> client;
  request_ticket ticket;
};

} // namespace
} // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::read_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::routing)

namespace troupe {
namespace {

/// A megabyte takes a quarter of a second to tokenise. So a body above one of these sizes waits in
/// that size's lane, and no request is held up for long by a much larger one.
constexpr std::size_t large_body_bytes = 64 << 10;
constexpr std::size_t huge_body_bytes = 1 << 20;

struct reader {
  using handle = caf::typed_actor<answers<read_request, routing>>;
  static constexpr const char* name = "reader";

  explicit reader(handle::pointer) {}

  static handle::behavior_type make_behavior() {
    return {[](read_request& asked) {
      return route_request(asked.known, std::move(asked.request), std::move(asked.client),
                           asked.ticket);
    }};
  }
};

class gateway {
public:
  using handle = gateway_actor;
  static constexpr const char* name = "gateway";

  gateway(handle::pointer self, std::uint32_t life, std::uint64_t seed)
      : self_(self), last_id_(request_id{life} << 40), random_(seed) {}

  handle::behavior_type make_behavior() {
    known_.set_reports({}, {}, self_->clock().now()); // No name is unknown before the first view.
    return {[this](const wiring& current) { updater_ = current.updater; },
            [this](service_table& current) {
              services_ = std::move(current.services);
              known_.set_node(std::move(current.state), self_->clock().now());
              log_readiness();
            },
            [this](const http_call& call) { take(call.exchange); },
            [this](direct_call& given) {
              if (auto work = read_direct_call(known_, given, ++last_id_))
                submit(std::move(*work), *given.caller,
                       services_.at(given.call.service).dispatcher);
            },
            [this](cluster_view& live) { see(std::move(live)); },
            [this](ban_list& bans) { known_.set_bans(bans.service, std::move(bans.bans)); }};
  }

private:
  using service_actors = std::map<std::string, service_wiring>;

  struct waiting_request {
    net::incoming_request request;
    std::shared_ptr<net::http_exchange> client;
    std::stop_token left;
  };

  /// A lane reads one request at a time. The HTTP server bounds the bytes that wait.
  struct lane {
    std::deque<waiting_request> waiting;
    reader::handle actor;
    bool busy = false;
  };

  request_ticket next_ticket() { return {++last_id_, random_(), random_()}; }

  void take(const std::shared_ptr<net::http_exchange>& client) {
    net::incoming_request request = client->take_request();
    if (request.body.size() <= large_body_bytes) {
      follow(route_request(known_, std::move(request), client, next_ticket()), client, services_);
      return;
    }
    lane& chosen = request.body.size() <= huge_body_bytes ? large_ : huge_;
    const std::stop_source left;
    client->watch({[left] { left.request_stop(); }, [] {}});
    chosen.waiting.push_back({std::move(request), client, left.get_token()});
    read_next(chosen);
  }

  void read_next(lane& own) {
    // A client that times out and tries again must not queue up behind itself.
    for (; !own.waiting.empty() && own.waiting.front().left.stop_requested();
         own.waiting.pop_front()) {
      known_.count_refusal("", request_outcome::cancelled);
      log_request(spdlog::level::info, own.waiting.front().request.label,
                  "cancelled before it was read");
    }
    if (own.busy || own.waiting.empty())
      return;
    if (!own.actor)
      self_->link_to(own.actor = spawn_hosted<reader>(self_->system()));
    own.busy = true;
    waiting_request next = std::move(own.waiting.front());
    own.waiting.pop_front();
    // The work must go to the dispatchers of the models that it was read for.
    self_
        ->request(own.actor, caf::infinite,
                  read_request{known_, std::move(next.request), next.client, next_ticket()})
        .then(
            [this, &own, client = next.client, services = services_](routing& routed) {
              own.busy = false;
              follow(std::move(routed), client, services);
              read_next(own);
            },
            [this](const caf::error& error) { self_->quit(error); });
  }

  void follow(routing routed, const std::shared_ptr<net::http_exchange>& client,
              const service_actors& services) {
    if (routed.refused)
      known_.count_refusal(routed.service, *routed.refused);
    std::visit(
        [&]<class Action>(Action& action) {
          if constexpr (std::is_same_v<Action, net::outgoing_response>)
            client->respond(std::move(action));
          else if constexpr (std::is_same_v<Action, report>)
            gather(action, client);
          else
            submit(std::move(action), *client, services.at(routed.service).dispatcher);
        },
        routed.action);
  }

  void see(cluster_view live) {
    known_.set_view(std::move(live.records), std::move(live.peers), self_->clock().now());
    known_.set_reports(live.links, std::move(live.outlooks), self_->clock().now());
    log_readiness();
  }

  void log_readiness() {
    if (const bool ready = known_.why_not_ready().empty();
        std::exchange(ready_, ready) != ready && ready)
      spdlog::info("ready");
  }

  template <class Submission, class Client>
  void submit(Submission submission, Client& client, const dispatcher_actor& dispatcher) {
    const request_id id = submission.id;
    self_->send(dispatcher, std::move(submission));
    client.watch({[dispatcher, id] { caf::anon_send(dispatcher, cancel_request{id}); },
                  [dispatcher, id] { caf::anon_send(dispatcher, resume_request{id}); }});
  }

  /// An actor that does not answer in time is reported as it was last known.
  void gather(report page, const std::shared_ptr<net::http_exchange>& client) {
    constexpr std::chrono::seconds timeout{2};
    const auto count_one = [this, page, client,
                            unanswered = std::make_shared<std::size_t>(services_.size() + 1)] {
      if (--*unanswered == 0)
        client->respond(page(known_));
    };
    const auto do_without = [count_one](const caf::error&) { count_one(); };
    self_->request(updater_, timeout, survey{})
        .then(
            [this, count_one](cluster_view& live) {
              see(std::move(live));
              count_one();
            },
            do_without);
    for (const auto& [service, actors] : services_)
      self_->request(actors.dispatcher, timeout, survey{})
          .then(
              [this, count_one, owner = service](service_totals& totals) {
                known_.set_totals(owner, std::move(totals));
                count_one();
              },
              do_without);
  }

  handle::pointer self_;
  directory known_;
  request_id last_id_;
  std::mt19937_64 random_;
  updater_actor updater_;
  service_actors services_;
  lane large_;
  lane huge_;
  bool ready_ = false;
};

} // namespace

gateway_actor spawn_gateway(caf::actor_system& system, std::uint32_t life, std::uint64_t seed) {
  return spawn_hosted<gateway>(system, life, seed);
}

} // namespace troupe
