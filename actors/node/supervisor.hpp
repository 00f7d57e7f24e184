#pragma once

#include "actors/hosting.hpp"
#include "actors/node/restart_limit.hpp"

#include <caf/send.hpp>

namespace troupe {

/// A node's actors by name: watches them, counts their crashes, and stops them when it goes.
class supervisor {
public:
  /// A function that is told whether the restart limit allows a restart, and why the actor ended.
  using recovery = std::function<void(bool allowed, const std::string& cause)>;

  explicit supervisor(node_actor::pointer self) : self_(self) {}
  supervisor(const supervisor&) = delete;
  supervisor& operator=(const supervisor&) = delete;

  /// The link goes first, or it would report the end of each other actor to all that are left.
  ~supervisor() {
    stop("link");
    for (const auto& [name, each] : children_)
      caf::anon_send_exit(each.actor, caf::exit_reason::user_shutdown);
  }

  template <class Handle>
  void watch(const std::string& name, const Handle& actor, recovery recover) {
    self_->monitor(actor);
    child& adopted = children_[name];
    adopted.actor = caf::actor_cast<caf::strong_actor_ptr>(actor);
    adopted.recover = std::move(recover);
    started_.emplace_back(name, adopted.actor);
  }

  /// Stops the actor with that name, if there is one.
  void stop(const std::string& name) {
    if (const auto stopped = children_.extract(name))
      caf::anon_send_exit(stopped.mapped().actor, caf::exit_reason::user_shutdown);
  }

  /// Stops an actor, and calls `then` once it has let go of all that it held.
  void retire(const std::string& name, std::function<void()> then) {
    child& retired = children_.at(name);
    retired.after_retiring = std::move(then);
    caf::anon_send_exit(retired.actor, caf::exit_reason::user_shutdown);
  }

  /// Returns false for the end of an actor that was stopped, which needs nothing done.
  bool handle(const caf::down_msg& down, bool log) {
    const auto found = std::ranges::find_if(children_, [&down](const auto& each) {
      return each.second.actor && each.second.actor->address() == down.source;
    });
    if (found == children_.end())
      return false;
    auto& [name, crashed] = *found;
    crashed.actor = nullptr;
    if (const auto then = std::exchange(crashed.after_retiring, {})) {
      then();
      return true;
    }
    const std::string cause = describe_exit(down.reason);
    if (log)
      spdlog::error("the {} crashed: {}", name, cause);
    std::exchange(crashed.recover, {})(crashed.limit.allows_restart(self_->clock().now()), cause);
    return true;
  }

  /// The actors that have been given to `watch` since the last call.
  std::vector<std::pair<std::string, caf::strong_actor_ptr>> take_started() {
    return std::exchange(started_, {});
  }

private:
  struct child {
    caf::strong_actor_ptr actor;
    recovery recover;
    std::function<void()> after_retiring;
    restart_limit limit;
  };

  node_actor::pointer self_;
  std::map<std::string, child> children_;
  std::vector<std::pair<std::string, caf::strong_actor_ptr>> started_;
};

} // namespace troupe
