#include "cli/profile/profile_command.hpp"

#include "base/errors.hpp"
#include "cli/profile/overhead_profile.hpp"
#include "cli/profile/step_profile.hpp"
#include "cli/profile/trial_node.hpp"
#include "config/options.hpp"
#include "gpu/cpu/cpu_backend.hpp"
#include "model/decoder/decoder_engine.hpp"
#include "model/decoder/decoder_sizes.hpp"
#include "model/engine_loader.hpp"
#include "runtime/plan_deployment.hpp"
#include "text/model_card.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/string.hpp>
#include <fmt/format.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <functional>

namespace troupe::cli {
namespace {

configuration configure(const profile_options& options) {
  serve_arguments arguments{.models = {options.model}};
  for (const auto& [key, value] : options.flags)
    if (value)
      arguments.flags[key] = {*value};
  configuration config = read_configuration(arguments);
  if (config.services.front().device.which == device_choice::kind::simulated)
    throw std::runtime_error("--device: only a real device can be profiled");
  return config;
}

/// Measures the layers on a CPU, and scales them to what the whole takes on the engine's device.
std::vector<double> layer_bytes_of(const engine_request& request, const engine& loaded) {
  const auto cpu = gpu::make_cpu_backend(1);
  const double scale =
      static_cast<double>(memory_of(loaded).weight_bytes) /
      static_cast<double>(expected_weight_bytes(*cpu, request, layers_of(request)));
  std::vector<double> bytes;
  for (const layer_size& layer : expected_layer_sizes(*cpu, request))
    bytes.push_back(layer.weights * scale);
  return bytes;
}

/// The output projection's work, in the unit of the model's `layer_table`.
double logits_work_of(const model_files& model) {
  const decoder_config& config = model.config;
  return model.card->layer_table.work(config.all_layers()) * config.width * config.vocabulary /
         count_weights(config, config.all_layers()).per_token;
}

/// Serves a few requests on the engine. A profile is of use without this, so a failure only warns.
node_overhead try_serving(engine& loaded, const deployment& planned) {
  spdlog::info("timing requests to a node");
  spdlog::set_level(spdlog::level::warn);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const engine_limits limits = loaded.limits();
    trial_node node(loaded, planned.services.front(), planned.devices.front().name);
    return measure_overhead(limits, std::bind_front(&trial_node::run, &node));
  } catch (const device_error&) {
    throw;
  } catch (const std::runtime_error& error) {
    spdlog::warn("the node's overhead is left at 0, since it could not be timed: {}", error.what());
    return {};
  }
}

/// The keys of a scenario's `model`, each with its value, but for those that a model has no use
/// for.
std::vector<std::string> describe_model(const engine& loaded, const engine_request& request) {
  const engine_limits limits = loaded.limits();
  const page_groups& groups = limits.groups;
  const layer_table& table = limits.layer_table;
  std::vector<std::string> keys;
  const auto add = [&keys](std::string_view key, auto value) {
    keys.push_back(fmt::format(R"("{}": {})", key, value));
  };
  const std::uint64_t token_bytes = limits.page_bytes / limits.page_tokens;
  add("weight_bytes", memory_of(loaded).weight_bytes);
  add("kv_bytes_per_token", groups.full_pages * token_bytes);
  if (groups.window_pages > 0) {
    add("window", groups.window);
    add("window_bytes_per_token", groups.window_pages * token_bytes);
  }
  if (groups.state_pages > 0)
    add("state_bytes", groups.state_pages * limits.page_bytes);
  add("activation_bytes", limits.width * sizeof(float));
  add("layers", limits.layers.end);
  add("layer_bytes", fmt::format("[{:.0f}]", fmt::join(layer_bytes_of(request, loaded), ", ")));

  std::vector<float> work;
  std::vector<float> expert_work;
  std::vector<std::uint32_t> cuts;
  for (std::uint32_t layer = 0; layer < limits.layers.end; ++layer) {
    work.push_back(table.at(layer).work);
    expert_work.push_back(table.at(layer).expert_work);
    if (layer > 0 && table.is_cut(layer))
      cuts.push_back(layer);
  }
  add("layer_work", fmt::format("[{:.4g}]", fmt::join(work, ", ")));
  add("logits_work", fmt::format("{:.4g}", logits_work_of(request.model)));
  if (table.experts(limits.layers).share > 0) {
    add("expert_work", fmt::format("[{:.4g}]", fmt::join(expert_work, ", ")));
    add("chosen_share", float{table.chosen_share});
  }
  if (cuts.size() + 1 < work.size())
    add("cuts", fmt::format("[{}]", fmt::join(cuts, ", ")));
  return keys;
}

/// Laid out by hand, as people edit it and paste its pool elsewhere.
std::string describe(const std::string& model, const std::string& device, const engine& loaded,
                     const engine_request& request, const step_time_table& times,
                     const node_overhead& overhead) {
  const engine_limits limits = loaded.limits();
  const decoder_memory memory = memory_of(loaded);
  return fmt::format(
      R"({{
  "model": {{
    "name": {},
    {}
  }},
  "pools": [
    {{
      "name": "{}",
      "count": 1,
      "memory_bytes": {},
      "page_tokens": {},
      "max_batch_size": {},
      "max_batch_tokens": {},
      "step_time": {{
        "tokens": [{}],
        "prefill_ms": [{:.4g}],
        "decode_ms": [{:.4g}],
        "logits_ms": [{:.4g}],
        "prefill_position_ms": {:.3g},
        "decode_position_ms": {:.3g}
      }},
      "overhead": {{"request_ms": {:.3g}, "step_ms": {:.3g}, "token_ms": {:.3g}}}
    }}
  ]
}}
)",
      serialize(boost::json::string(model)), fmt::join(describe_model(loaded, request), ",\n    "),
      device, memory.weight_bytes + limits.pages * memory.page_bytes, limits.page_tokens,
      limits.batch_size, limits.batch_tokens, fmt::join(times.tokens, ", "),
      fmt::join(times.prefill_ms, ", "), fmt::join(times.decode_ms, ", "),
      fmt::join(times.logits_ms, ", "), times.prefill_position_ms, times.decode_position_ms,
      overhead.request_ms, overhead.step_ms, overhead.token_ms);
}

} // namespace

int run_profile(const profile_options& options) {
  const configuration config = configure(options);
  spdlog::set_default_logger(spdlog::stderr_color_mt("troupe"));
  spdlog::set_pattern("%v");
  engine_request request{.settings = config.services.front().engine};
  const deployment planned =
      plan_deployment(config, {}, [&](const model_files& model) { request.model = model; });
  const device_plan& device = planned.devices.front();
  const std::unique_ptr<engine> loaded = std::move(device.load().front());
  if (loaded->limits().kind != service_kind::generator)
    throw std::runtime_error(
        "an embedding model cannot be profiled; a profile times prompts and replies");
  if (loaded->limits().layers != layer_range{0, planned.services.front().card->layers})
    throw std::runtime_error("the model fits no one GPU, and a profile is of a whole model on one "
                             "device; see --device cpu");
  const step_time_table times = measure_steps(
      *loaded, [](int done, int rounds) { spdlog::info("timed round {} of {}", done, rounds); });
  const node_overhead overhead = try_serving(*loaded, planned);
  fmt::print("{}", describe(options.model, device.name, *loaded, request, times, overhead));
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the profile");
  return 0;
}

} // namespace troupe::cli
