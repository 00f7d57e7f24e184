#include "runtime/library/functions.hpp"

#include "base/errors.hpp"
#include "base/utf8.hpp"
#include "config/options.hpp"
#include "gpu/cuda/loader.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>
#include <set>

namespace troupe {
namespace {

using v1::detail::explain_exception;

constexpr std::uint32_t no_limit = std::numeric_limits<std::uint32_t>::max();
constexpr std::uint32_t max_batch_items = 1 << 16;
constexpr std::size_t max_name_bytes = 256;

thread_local bool running_user_code = false;

struct user_code {
  user_code() { running_user_code = true; }
  user_code(const user_code&) = delete;
  user_code& operator=(const user_code&) = delete;
  ~user_code() { running_user_code = false; }
};

/// Throws `invalid_input` for an item that has no cost, or that no batch can hold.
std::uint32_t cost_of(const user_service& function, std::string_view item) {
  std::uint32_t cost = 1;
  try {
    const user_code entered;
    cost = function.cost ? std::max(function.cost(item), 1U) : 1;
  } catch (...) {
    throw invalid_input(explain_exception("The service cannot read this input: "));
  }
  if (cost > function.max_batch_cost.value_or(no_limit))
    throw invalid_input(fmt::format("This input costs {}, and the service's limit is {}.", cost,
                                    *function.max_batch_cost));
  return cost;
}

service_kind kind_of(const user_service& function) {
  return function.raw ? service_kind::byte_function : service_kind::json_function;
}

class function_engine final : public engine {
public:
  function_engine(std::shared_ptr<const user_service> function, const device_info& device)
      : function_(std::move(function)) {
    {
      const user_code entered;
      run_ = function_->factory(device);
    }
    for (const item_result& result : run({sample_items()}).items)
      if (!result.failure.empty())
        throw std::runtime_error("its warm-up failed: " + result.failure);
  }

  [[nodiscard]] engine_limits limits() const override {
    return {.batch_size = function_->max_batch_size,
            .batch_tokens = function_->max_batch_cost.value_or(no_limit),
            .has_pages = false,
            .kind = kind_of(*function_)};
  }

  [[nodiscard]] std::vector<batch_item> sample_items() const override {
    std::vector<batch_item> items;
    items.reserve(function_->warm_up.size());
    for (const std::string& input : function_->warm_up)
      items.push_back({input, cost_of(*function_, input)});
    return items;
  }

  /// The costs that come with the items may be another front door's count of 1 each, so the limit
  /// is kept here, by cutting the step into several calls.
  step_result run(const step& work) override {
    step_result made{.items = std::vector<item_result>(work.items().size())};
    std::vector<std::size_t> indices;
    std::uint64_t filled = 0;
    for (std::size_t index = 0; index < work.items().size(); ++index) {
      std::uint32_t cost = 1;
      try {
        cost = function_->max_batch_cost ? cost_of(*function_, work.items()[index].bytes) : 1;
      } catch (const invalid_input& error) {
        made.items[index] = {.failure = error.what(), .invalid = true};
        continue;
      }
      if (indices.size() == function_->max_batch_size ||
          filled + cost > function_->max_batch_cost.value_or(no_limit)) {
        call(work, std::exchange(indices, {}), made);
        filled = 0;
      }
      indices.push_back(index);
      filled += cost;
    }
    if (!indices.empty())
      call(work, indices, made);
    return made;
  }

private:
  void call(const step& work, const std::vector<std::size_t>& indices, step_result& made) const {
    std::vector<std::string_view> inputs;
    inputs.reserve(indices.size());
    for (const std::size_t index : indices)
      inputs.emplace_back(work.items()[index].bytes);
    const user_code entered;
    auto index = indices.begin();
    for (auto& [data, failure, invalid] : run_(inputs))
      made.items[*index++] = {std::move(data), std::move(failure), invalid};
  }

  std::shared_ptr<const user_service> function_;
  v1::detail::item_function run_;
};

device_choice read_device(const std::string& text) {
  if (text != "auto" && text != "cpu" && text != "cuda" && !text.starts_with("cuda:"))
    throw std::invalid_argument(
        fmt::format("the device '{}' is not one of auto, cpu, cuda, cuda:N", text));
  service_settings read;
  std::ranges::find(all_options(), "device", &option::key)->set_on_service(read, text);
  return read.device;
}

std::vector<device_info> choose_devices(const user_service& function) {
  using enum device_choice::kind;
  const device_choice choice = read_device(function.device);
  std::vector<device_info> chosen;
  try {
    const int count = choice.which == cpu ? 0 : gpu::count_cuda_devices();
    for (int number = 0; number < count; ++number)
      if (choice.which != one_gpu || number == choice.gpu)
        chosen.push_back({fmt::format("cuda:{}", number), number});
    if (choice.which == one_gpu && chosen.empty())
      throw std::runtime_error(fmt::format("the last GPU is cuda:{}", count - 1));
  } catch (const std::runtime_error& error) {
    if (choice.which != automatic)
      throw std::runtime_error(
          fmt::format("{}: cannot use {}: {}", function.name, function.device, error.what()));
    spdlog::info("{}: using the CPU, as there is no usable GPU: {}", function.name, error.what());
  }
  return chosen.empty() ? std::vector{device_info{"cpu"}} : chosen;
}

void check(const user_service& function) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds)
      throw std::invalid_argument(rule);
  };
  const std::string& name = function.name;
  require(!name.empty() && name.size() <= max_name_bytes && to_valid_utf8(name) == name &&
              std::ranges::none_of(name, [](unsigned char letter) { return letter < ' '; }),
          fmt::format("the name must be 1 to {} bytes of UTF-8, with no control characters",
                      max_name_bytes));
  require(function.factory != nullptr, "it has no factory");
  read_device(function.device);
  require(function.max_batch_size > 0 && function.max_batch_size <= max_batch_items,
          fmt::format("max_batch_size must be from 1 to {}", max_batch_items));
  require(function.max_batch_cost != 0U, "max_batch_cost must be above 0");
  require(function.max_queue != 0U, "max_queue must be above 0");
  require(!function.max_latency || *function.max_latency > duration::zero(),
          "max_latency must be above 0");
  require(function.fallback.value_or("").size() <= max_fallback_bytes,
          fmt::format("the fallback is larger than {}", format_size(max_fallback_bytes)));
}

service_plan plan_service(const std::shared_ptr<const user_service>& function,
                          admission_settings admission) {
  admission.max_queue = function->max_queue.value_or(admission.max_queue);
  if (function->max_latency)
    admission.max_latency = function->max_latency;
  service_plan plan{.name = function->name,
                    .admission = admission,
                    .kind = kind_of(*function),
                    .fallback = function->fallback};
  if (function->cost)
    plan.item_cost = [function](const std::string& item) {
      try {
        return cost_of(*function, item);
      } catch (const invalid_input&) { // The engine will say so, for this item alone.
        return 1U;
      }
    };
  return plan;
}

std::unique_ptr<engine> load_function(const std::shared_ptr<const user_service>& function,
                                      const device_info& device) {
  try {
    return std::make_unique<function_engine>(function, device);
  } catch (...) {
    throw std::runtime_error(
        explain_exception(fmt::format("{} on {}: ", function->name, device.name)));
  }
}

/// The function loads first, since the models give their KV pools most of the memory that is left.
template <class... Arguments>
void add_to(std::function<std::vector<std::unique_ptr<engine>>(Arguments...)>& load,
            const std::shared_ptr<const user_service>& function, const device_info& device) {
  load = [others = load, function, device](Arguments... arguments) {
    std::unique_ptr<engine> own = load_function(function, device);
    auto engines = others ? others(arguments...) : std::vector<std::unique_ptr<engine>>{};
    engines.push_back(std::move(own));
    return engines;
  };
}

} // namespace

void check_functions(const std::vector<user_service>& functions, const configuration& config) {
  std::set<std::string> names;
  for (const service_settings& model : config.services)
    names.insert(model.name());
  for (const user_service& function : functions) {
    try {
      check(function);
      if (!names.insert(function.name).second)
        throw std::invalid_argument("this node has another service of that name");
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(
          fmt::format("the service '{:.256}': {}", function.name, error.what()));
    }
  }
}

void deploy_functions(const std::vector<user_service>& functions,
                      const admission_settings& admission, deployment& planned) {
  for (const user_service& given : functions) {
    const auto function = std::make_shared<const user_service>(given);
    planned.services.push_back(plan_service(function, admission));
    for (const device_info& device : choose_devices(given)) {
      auto plan = std::ranges::find(planned.devices, device.name, &device_plan::name);
      if (plan == planned.devices.end())
        plan = planned.devices.insert(plan, {.name = device.name});
      plan->services.push_back(given.name);
      if (plan->automatic)
        add_to(plan->automatic->load, function, device);
      else
        add_to(plan->load, function, device);
    }
  }
}

bool in_user_function() {
  return running_user_code;
}

} // namespace troupe
