#pragma once

#include "messages/interfaces.hpp"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <spdlog/spdlog.h>

#include <optional>

/// How an actor is written: a state class with a `handle` type, a `name`, a constructor that takes
/// `handle::pointer`, and `make_behavior`. What is particular to CAF 0.17 stays in this file.
namespace troupe {

/// The text of an exception that ended an actor, or else CAF's name for the reason.
inline std::string describe_exit(const caf::error& reason) {
  return reason.context().match_elements<std::string>() ? reason.context().get_as<std::string>(0)
                                                        : to_string(reason);
}

/// `describe_exit` gives the text back.
inline caf::error make_failure(std::string text) {
  return make_error(caf::sec::runtime_error, std::move(text));
}

/// Keeps one `tick` on its way for the earliest time that an actor has asked for.
class alarm {
public:
  template <class Actor>
  void set(Actor* self, instant due) {
    const instant now = self->clock().now();
    if (due_ > now && due_ <= due)
      return;
    due_ = due;
    self->delayed_send(self, std::max(due - now, duration::zero()), tick{});
  }

private:
  instant due_{};
};

template <class State>
class hosted final : public State::handle::base {
  using base = typename State::handle::base;

public:
  template <class... Arguments>
  explicit hosted(caf::actor_config& config, Arguments&&... arguments)
      : base(config), state_(std::in_place, this, std::forward<Arguments>(arguments)...) {}

  [[nodiscard]] const char* name() const override { return State::name; }

  /// Actors hold each other's handles, so state that waited for the last handle would never go.
  void on_exit() override { state_.reset(); }

protected:
  typename base::behavior_type make_behavior() override {
    // CAF's defaults end an actor that is sent an error, and the sender of a stray message.
    this->set_error_handler([](caf::scheduled_actor*, caf::error& error) {
      spdlog::warn("{}: {}", State::name, describe_exit(error));
    });
    this->set_default_handler(
        [](caf::scheduled_actor*, caf::message_view&) -> caf::result<caf::message> {
          spdlog::warn("{}: dropped an unexpected message", State::name);
          return caf::delegated<caf::message>{};
        });
    this->set_exception_handler([](caf::scheduled_actor*, std::exception_ptr& thrown) {
      try {
        std::rethrow_exception(thrown);
      } catch (const std::exception& error) {
        return make_failure(error.what());
      }
    });
    return state_->make_behavior();
  }

private:
  std::optional<State> state_;
};

template <class State, caf::spawn_options Options = caf::no_spawn_options, class... Arguments>
typename State::handle spawn_hosted(caf::actor_system& system, Arguments&&... arguments) {
  return system.spawn<hosted<State>, Options>(std::forward<Arguments>(arguments)...);
}

} // namespace troupe
