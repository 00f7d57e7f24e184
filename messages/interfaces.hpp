#pragma once

#include "messages/bulk.hpp"
#include "messages/deployment.hpp"
#include "messages/leases.hpp"
#include "messages/links.hpp"
#include "messages/membership.hpp"
#include "messages/node_state.hpp"
#include "messages/replies.hpp"
#include "messages/steps.hpp"
#include "messages/totals.hpp"
#include "messages/traffic.hpp"
#include "net/http_pump.hpp"

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/typed_actor.hpp>

#include <future>

/// The typed interface of every actor, and the messages that only make sense beside them.
namespace troupe {

template <class Message>
using takes = caf::reacts_to<Message>;

template <class Question, class Answer>
using answers = typename caf::replies_to<Question>::template with<Answer>;

struct wiring;
struct service_wiring;
struct service_table;
struct attach_instance;
struct attach_dispatcher;
struct attach_engine;
struct run_step;

/// An actor's own timer. Timers cannot be cancelled, so a handler must bear a stale one.
struct tick {};

/// The actors that `peer` covers have ended or are out of reach.
struct peer_lost {
  address peer;
  /// This answers a packet that could not be sent, so the work in it harmed nobody.
  bool bounced = false;
};

struct declare_records {
  std::vector<instance_record> records;
  duration lifetime{};
  /// Only the updater gives these two; see `record_news`.
  node_outlook outlook;
  record_renewal renewal;
};

struct declared {
  std::vector<bool> stored;
  /// Whether the renewal did not match the records that the registry holds.
  bool lacks_records = false;
};

struct withdraw_records {
  std::vector<instance_record> records;
};

struct look_up {
  std::vector<uid> ids;
  duration at_least{};
};

struct found_records {
  std::vector<std::vector<instance_record>> by_id;
};

struct list_records {
  uid prefix;
};

struct record_list {
  std::vector<instance_record> records;
  std::vector<node_outlook> outlooks;
};

template <class Question, class Answer>
struct promised {
  Question question;
  std::shared_ptr<std::promise<Answer>> answer = std::make_shared<std::promise<Answer>>();
};

/// A question from the program that the node is part of. One that is dropped, or is invalid, breaks
/// its promise. The program's thread cannot spawn an actor to ask for it: CAF 0.17 would tie its
/// logger to that thread, and the actor system could not end.
struct registry_call {
  std::variant<promised<declare_records, std::vector<bool>>,
               promised<look_up, std::vector<std::vector<instance_record>>>,
               promised<list_records, std::vector<instance_record>>>
      asked;
};

/// Who serves what, among the nodes that can be reached.
struct cluster_view {
  std::vector<instance_record> records;
  peer_list peers;
  link_table links;
  /// One for each node that has been heard from since it connected.
  std::vector<node_outlook> outlooks;
};

/// All the records of one address, in place of its earlier ones.
struct announce {
  address instance;
  std::vector<instance_record> records;
  /// Whether the sender is an upstream engine that has listed its models, however few.
  bool has_listed = false;
  /// Whether these are only the records whose load has changed, and the others stand.
  bool is_partial = false;
};

struct drain {};

/// The sender has no work left; see `draining`.
struct drained {
  address sender;
};

/// What an upstream engine's network thread has for its actor.
struct upstream_news {
  net::pump_news transfers;
};

struct refresh {};
struct survey {};

struct ban_list {
  std::string service;
  std::vector<ban> bans;
};

struct http_call {
  std::shared_ptr<net::http_exchange> exchange;
};

struct place_layers {
  std::size_t device = 0;
  std::string service;
  layer_range layers;
};

struct device_ready {
  std::size_t device = 0;
  /// The device has one engine for each of its services.
  std::vector<loaded_engine> engines;
};

using registry_actor =
    caf::typed_actor<takes<wiring>,
                     // Stores each record for the lifetime, unless it is stale or invalid, and
                     // tells the other nodes.
                     answers<declare_records, declared>,
                     // Ends records before their time, here and on the other nodes.
                     takes<withdraw_records>,
                     // From another node. The updater is told if anything changed.
                     takes<record_news>,
                     // From the updater, whenever a node comes or goes.
                     takes<peer_list>,
                     // For each uid in order, the records that will live at least that long.
                     answers<look_up, found_records>,
                     // The live records below a prefix.
                     answers<list_records, record_list>,
                     // Any of the three questions above.
                     takes<registry_call>>;

using updater_actor =
    caf::typed_actor<takes<wiring>, takes<service_table>,
                     // Declared now, or shortly if only the load changed; and then every period.
                     takes<announce>,
                     // An instance has ended: its records are withdrawn.
                     takes<peer_lost>,
                     // From the link, whenever a node comes or goes.
                     takes<peer_list>,
                     // From the link, whenever any node's links change.
                     takes<link_table>,
                     // Sends the view to the catalog, the placer and the gateway, and to each
                     // balancer its own service's part. Many of these cause one refresh.
                     takes<refresh>,
                     // The view, as of now.
                     answers<survey, cluster_view>, takes<tick>>;

using catalog_actor = caf::typed_actor<takes<wiring>, takes<service_table>,
                                       // Chooses the model for each name that this node does not
                                       // load itself, and gives it to the node.
                                       takes<cluster_view>,
                                       // From other catalogs: tokenizers and templates.
                                       takes<card_request>, takes<card_reply>>;

using placer_actor = caf::typed_actor<takes<wiring>,
                                      // Chooses the layers of `--layers auto`, and tells the node,
                                      // now and whenever a move is worth it.
                                      takes<cluster_view>, takes<tick>>;

using balancer_actor = caf::typed_actor<takes<wiring>, takes<service_wiring>,
                                        // Replaces the instances that it knows.
                                        takes<cluster_view>,
                                        // Each request gets a grant once an instance can take it,
                                        // or waits until it is ended.
                                        takes<lease_changes>>;

using dispatcher_actor =
    caf::typed_actor<takes<wiring>, takes<service_wiring>,
                     // The client is answered exactly once, unless the request is cancelled. A
                     // dispatcher takes one of these three kinds, by its service's kind.
                     takes<submit_request>, takes<submit_relay>, takes<submit_batch>,
                     takes<resume_request>, takes<cancel_request>,
                     // Starts that work on its routes.
                     takes<lease_grants>,
                     // From the link: results, and instances whose work must be done again.
                     takes<step_report>, takes<peer_lost>, takes<tick>,
                     // Its counts since it started.
                     answers<survey, service_totals>>;

/// What every kind of instance shows to the node and the link.
using instance_actor =
    caf::typed_actor<takes<wiring>,
                     // From the link: work, and peers whose work must be dropped.
                     takes<orders>, takes<instance_traffic>, takes<peer_lost>, takes<tick>>;

/// A generator or a batcher.
using engine_actor = instance_actor::extend<
    // From the device: the result of the one step in flight.
    takes<step_result>,
    // From the device, for its neighbours' steps as for its own.
    takes<step_started>>;

using upstream_actor = instance_actor::extend<takes<upstream_news>>;

using device_actor = caf::typed_actor<
    // Runs when it is that engine's turn. A fault of the device ends the actor.
    takes<run_step>,
    // That instance hears `step_started` from now on.
    takes<attach_engine>, takes<tick>>;

/// What a wire tells its link. Each connection is opened once, gets whole frames in order, and is
/// closed once, unless the link hung up.
using wire_listener = caf::typed_actor<takes<connection_opened>, takes<frame_received>,
                                       takes<connection_closed>, takes<dial_failed>>;

/// Authenticated connections that carry frames. Its connections end with it.
using wire_actor = caf::typed_actor<
    // Answered with `connection_opened` or `dial_failed`, within seconds.
    takes<dial>,
    // Dropped if the connection is gone.
    takes<send_frame>,
    // Sends what is queued, if it can, and closes.
    takes<hang_up>>;

using link_actor =
    wire_listener::extend<takes<wiring>,
                          // Gives an actor its address. When it ends, the other side hears
                          // `peer_lost`.
                          takes<attach_instance>, takes<attach_dispatcher>,
                          // Delivered, in order for each lease, or else the sender hears
                          // `peer_lost`. Ending a lease drops what it still has queued.
                          takes<orders>, takes<step_report>, takes<instance_traffic>,
                          // To every other node's registry.
                          takes<record_news>,
                          // To the catalog of node `to`, if it can be reached.
                          takes<card_request>, takes<card_reply>,
                          // Tells the node `drained` once it has delivered all that it holds.
                          takes<drain>, answers<survey, link_backlog>,
                          // The nodes that etcd names.
                          takes<endpoint_list>, takes<tick>>;

using gateway_actor = caf::typed_actor<takes<wiring>, takes<service_table>,
                                       // Answers it, or hands it to its service's dispatcher.
                                       takes<http_call>, takes<direct_call>,
                                       // What the status routes and the length checks go by.
                                       takes<cluster_view>, takes<ban_list>>;

using node_actor = caf::typed_actor<
    // The models' files are at hand: starts their devices, balancers and dispatchers.
    takes<deployment>,
    // Starts the device's instances.
    takes<device_ready>,
    // From the catalog: starts and stops the balancers and dispatchers of others' services.
    takes<service_changes>,
    // From the placer: loads those layers, in place of any that the device has.
    takes<place_layers>,
    // From etcd: the nodes to connect to.
    takes<endpoint_list>,
    // Withdraws, lets the work finish or moves it, and ends.
    takes<drain>, takes<drained>, takes<tick>>;

struct attach_instance {
  address at;
  instance_actor instance;
};

struct attach_dispatcher {
  address at;
  dispatcher_actor dispatcher;
};

struct attach_engine {
  std::size_t engine = 0;
  engine_actor instance;
};

struct run_step {
  std::size_t engine = 0;
  step work;
  engine_actor reply_to;
  /// How long it may take, once it has begun, before it counts as stalled.
  duration allowed{};
};

/// What every actor knows of its node. It comes before any work, and again whenever it changes.
struct wiring {
  node_actor node;
  catalog_actor catalog;
  link_actor link;
  registry_actor registry;
  updater_actor updater;
  gateway_actor gateway;
  /// There is a placer only if a service has `--layers auto`.
  placer_actor placer;
  std::uint64_t incarnation = 0;
  std::string name;
  draining phase = draining::no;
  /// Whether the node has a span or a role, or may come to; see `link_report`.
  bool sends_bulk = false;

  bool operator==(const wiring&) const = default;
};

/// What one service's balancer and dispatcher know of each other. It follows their `wiring`.
struct service_wiring {
  balancer_actor balancer;
  dispatcher_actor dispatcher;
  /// Why no device can serve it any more; empty while one can.
  std::string failure;

  bool operator==(const service_wiring&) const = default;
};

/// All of a node's services, for the actors that deal with all. A model and its dispatcher come in
/// one message, so that no request is read for one model and given to another.
struct service_table {
  node_state state;
  std::map<std::string, service_wiring> services;
};

} // namespace troupe

// These hold handles or pointers, or are of no use elsewhere. CAF refuses to send them off the
// node.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::announce)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::attach_dispatcher)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::attach_engine)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::attach_instance)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ban_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::cancel_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::cluster_view)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::connection_closed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::connection_opened)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::declare_records)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::declared)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::deployment)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::device_ready)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::dial)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::dial_failed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::direct_call)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::drain)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::drained)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::endpoint_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::found_records)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::frame_received)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::hang_up)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::http_call)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::lease_changes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::lease_grants)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::link_backlog)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::link_table)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::list_records)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::look_up)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::peer_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::peer_lost)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::place_layers)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::record_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::refresh)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::registry_call)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::resume_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::run_step)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::send_frame)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::service_changes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::service_table)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::service_totals)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::service_wiring)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::step_result)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::step_started)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::submit_batch)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::submit_relay)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::submit_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::survey)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::tick)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::upstream_news)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::wiring)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::withdraw_records)
