#pragma once

#include "items.hpp"

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace troupe::inline v1 {

struct device_info {
  /// "cpu" or "cuda:N".
  std::string name;
  /// CUDA's number for it; nothing for the CPU.
  std::optional<int> gpu = {};
};

/// Any callable that gives one output for each input, in order. It need not be copyable.
template <class Input, class Output>
class batch_function {
public:
  template <class Function>
    requires(!std::is_same_v<Function, batch_function> &&
             std::is_invocable_r_v<std::vector<Output>, Function&, std::vector<Input>>)
  batch_function(Function function)
      // NOLINTNEXTLINE(performance-unnecessary-value-param): some functions take them.
      : run_([held = std::make_shared<Function>(std::move(function))](std::vector<Input> inputs) {
          return (*held)(std::move(inputs));
        }) {}

  std::vector<Output> operator()(std::vector<Input> inputs) const {
    return run_(std::move(inputs));
  }

private:
  std::function<std::vector<Output>(std::vector<Input>)> run_;
};

/// Meant for designated initialisers: later versions add members only at the end.
template <class Input, class Output>
struct service {
  std::string name;
  /// Called for each device, on the thread that will run its batches; and again after the function
  /// has thrown `device_error`.
  std::function<batch_function<Input, Output>(const device_info&)> factory;
  /// "cpu", "cuda:N", "cuda" for every GPU, or "auto" for every GPU or else the CPU.
  std::string device = "cpu";
  std::uint32_t max_batch_size = 32;
  /// A request that cannot be answered in this time is shed. By default, the node's --max-latency.
  std::optional<std::chrono::nanoseconds> max_latency = {};
  /// The requests that may wait at a front door. By default, the node's --max-queue.
  std::optional<std::uint32_t> max_queue = {};
  /// An item's share of a batch's time; 1 by default. Several threads call it at once.
  std::function<std::uint32_t(const Input&)> cost = {};
  /// No batch costs more, and an item that does is refused.
  std::optional<std::uint32_t> max_batch_cost = {};
  /// What each item of a shed request gets, in place of an error.
  std::optional<Output> fallback = {};
  /// Typical inputs, which are run on each device before it serves.
  std::vector<Input> warm_up = {};
};

namespace detail {

using item_function = std::function<std::vector<item>(std::span<const std::string_view>)>;

/// A `service` over items as they travel.
struct service_definition {
  std::string name;
  bool raw = false;
  std::function<item_function(const device_info&)> factory;
  std::string device;
  std::uint32_t max_batch_size = 0;
  std::optional<std::chrono::nanoseconds> max_latency;
  std::optional<std::uint32_t> max_queue;
  std::function<std::uint32_t(std::string_view)> cost;
  std::optional<std::uint32_t> max_batch_cost;
  std::optional<std::string> fallback;
  std::vector<std::string> warm_up;
};

void check_output_count(std::size_t outputs, std::size_t inputs);

/// An item that cannot be converted fails without costing the others another run.
template <class Input, class Output>
std::vector<item> run_converted(const batch_function<Input, Output>& function,
                                std::span<const std::string_view> items) {
  std::vector<item> results(items.size());
  std::vector<Input> inputs;
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < items.size(); ++place) {
    try {
      inputs.push_back(decode<Input>(items[place]));
      places.push_back(place);
    } catch (...) {
      results[place] = {{}, explain_exception("The service cannot read this input: "), true};
    }
  }
  if (inputs.empty())
    return results;
  std::vector<Output> outputs = function(std::move(inputs));
  check_output_count(outputs.size(), places.size());
  for (std::size_t next = 0; next < places.size(); ++next) {
    try {
      results[places[next]].data = encode<Output>(std::move(outputs[next]));
    } catch (...) {
      results[places[next]].failure = explain_exception("The output cannot be written: ");
    }
  }
  return results;
}

} // namespace detail

/// A `service` of any types, so that a node can be given a list of them.
class any_service {
public:
  template <class Input, class Output>
  any_service(service<Input, Output> typed)
      : definition_{std::move(typed.name),
                    detail::are_raw<Input, Output>(),
                    {},
                    std::move(typed.device),
                    typed.max_batch_size,
                    typed.max_latency,
                    typed.max_queue,
                    {},
                    typed.max_batch_cost,
                    {},
                    {}} {
    if (typed.factory)
      definition_.factory = [factory = std::move(typed.factory)](const device_info& device) {
        return std::bind_front(detail::run_converted<Input, Output>, factory(device));
      };
    if (typed.cost)
      definition_.cost = [cost = std::move(typed.cost)](std::string_view item) {
        return cost(detail::decode<Input>(item));
      };
    if (typed.fallback)
      definition_.fallback = detail::encode<Output>(std::move(*typed.fallback));
    for (auto&& input : typed.warm_up)
      definition_.warm_up.push_back(detail::encode<Input>(std::move(input)));
  }

private:
  friend class node;
  detail::service_definition definition_;
};

} // namespace troupe::inline v1
