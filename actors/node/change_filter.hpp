#pragma once

#include "actors/hosting.hpp"

#include <map>
#include <utility>

namespace troupe {

/// Sends each actor a kind of message only when it has not had the same one.
template <class Message>
class change_filter {
public:
  template <class Handle>
  void tell(node_actor::pointer self, const Handle& actor, const Message& message) {
    if (!actor)
      return;
    if (const auto had = earlier_.find(actor.id()); had == earlier_.end() || had->second != message)
      self->send(actor, message);
    latest_[actor.id()] = message;
  }

  /// Forgets the actors that `tell` has not named since the last call.
  void end_round() { earlier_ = std::exchange(latest_, {}); }

private:
  std::map<caf::actor_id, Message> earlier_;
  std::map<caf::actor_id, Message> latest_;
};

} // namespace troupe
