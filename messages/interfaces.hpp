#pragma once

#include "messages/leases.hpp"
#include "messages/node_state.hpp"
#include "messages/replies.hpp"
#include "messages/steps.hpp"

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/typed_actor.hpp>

/// The typed interface of every actor, and the messages that only make sense beside them.
namespace troupe {

namespace net {
class http_exchange;
} // namespace net

template <class Message>
using takes = caf::reacts_to<Message>;

template <class Question, class Answer>
using answers = typename caf::replies_to<Question>::template with<Answer>;

struct wiring;
struct attach_instance;
struct attach_dispatcher;
struct run_step;
struct deployment;

/// An actor's own timer. Timers cannot be cancelled, so a handler must bear a stale one.
struct tick {};

/// The actor at that address has ended, or never was.
struct peer_lost {
  address peer;
};

struct declare_records {
  std::vector<instance_record> records;
  duration lifetime{};
};

struct declared {
  std::vector<bool> stored;
};

struct withdraw_record {
  instance_record record;
};

struct list_records {
  uid prefix;
};

struct record_list {
  std::vector<instance_record> records;
};

struct announce {
  instance_record record;
};

struct report_load {
  address instance;
  instance_load load;
};

struct refresh {};
struct survey {};

struct ban_list {
  std::string service;
  std::vector<address> instances;
};

struct http_call {
  std::shared_ptr<net::http_exchange> exchange;
};

struct device_ready {
  std::size_t device = 0;
  /// One for each service on the device.
  std::vector<engine_limits> engines;
};

using registry_actor = caf::typed_actor<
    // Stores each record for the lifetime, unless it is stale or invalid.
    answers<declare_records, declared>,
    // Ends a record before its time.
    takes<withdraw_record>,
    // The live records below a prefix.
    answers<list_records, record_list>>;

using updater_actor =
    caf::typed_actor<takes<wiring>,
                     // An instance is online: it is declared now, and then every period.
                     takes<announce>,
                     // Goes out with the next declaration.
                     takes<report_load>,
                     // An instance has ended: its record is withdrawn.
                     takes<peer_lost>,
                     // Sends the records to the balancers and the gateway. Many of these cause one
                     // refresh.
                     takes<refresh>,
                     // The records, with this node's loads as of now.
                     answers<survey, record_list>, takes<tick>>;

using balancer_actor = caf::typed_actor<takes<wiring>,
                                        // Replaces the instances that it knows.
                                        takes<record_list>,
                                        // Each request gets a grant once an instance can take it,
                                        // or waits until it is ended.
                                        takes<lease_changes>>;

using dispatcher_actor =
    caf::typed_actor<takes<wiring>,
                     // The sink is finished or failed exactly once, unless the request is
                     // cancelled.
                     takes<submit_request>, takes<resume_request>, takes<cancel_request>,
                     // Starts those sequences on their routes.
                     takes<lease_grants>,
                     // From the link: tokens, and instances whose sequences must be replayed.
                     takes<step_report>, takes<peer_lost>, takes<tick>>;

using instance_actor =
    caf::typed_actor<takes<wiring>,
                     // From the link: work, and dispatchers whose work must be dropped.
                     takes<orders>, takes<peer_lost>,
                     // From the device: the result of the one step in flight.
                     takes<step_result>>;

using device_actor = caf::typed_actor<
    // Runs when it is that engine's turn. A fault of the device ends the actor.
    takes<run_step>, takes<tick>>;

using link_actor = caf::typed_actor<
    // Gives an actor its address. When it ends, the other side hears `peer_lost`.
    takes<attach_instance>, takes<attach_dispatcher>,
    // Delivered in order, or answered with `peer_lost`.
    takes<orders>, takes<step_report>>;

using gateway_actor = caf::typed_actor<takes<wiring>,
                                       // Answers it, or hands it to its service's dispatcher.
                                       takes<http_call>,
                                       // What the status routes and the length checks go by.
                                       takes<record_list>, takes<ban_list>>;

using node_actor = caf::typed_actor<
    // The models' files are at hand: starts their devices, balancers and dispatchers.
    takes<deployment>,
    // Starts the device's instances.
    takes<device_ready>>;

struct attach_instance {
  address at;
  instance_actor instance;
};

struct attach_dispatcher {
  address at;
  dispatcher_actor dispatcher;
};

struct run_step {
  std::size_t engine = 0;
  step work;
  instance_actor reply_to;
};

struct service_wiring {
  balancer_actor balancer;
  dispatcher_actor dispatcher;
};

/// The node's current actors. It is sent to all after every start and restart, and to each before
/// those that send it work.
struct wiring {
  link_actor link;
  registry_actor registry;
  updater_actor updater;
  gateway_actor gateway;
  std::map<std::string, service_wiring> services;
  node_state state;
};

} // namespace troupe

// These hold handles or pointers, or are of no use elsewhere. CAF refuses to send them off the
// node.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::announce)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::attach_dispatcher)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::attach_instance)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::ban_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::cancel_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::declare_records)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::declared)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::deployment)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::device_ready)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::http_call)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::lease_changes)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::lease_grants)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::list_records)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::peer_lost)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::record_list)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::refresh)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::report_load)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::resume_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::run_step)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::step_result)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::submit_request)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::survey)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::tick)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::wiring)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::withdraw_record)
