#include "cli/profile/profile_command.hpp"

#include "cli/profile/step_profile.hpp"
#include "config/options.hpp"
#include "model/decoder/decoder_engine.hpp"
#include "runtime/plan_deployment.hpp"
#include "text/model_card.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/string.hpp>
#include <fmt/format.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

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

/// Laid out by hand, as people edit it and paste its pool elsewhere.
std::string describe(const std::string& model, const std::string& device, const engine& loaded,
                     const step_time_table& times) {
  const engine_limits limits = loaded.limits();
  const decoder_memory memory = memory_of(loaded);
  return fmt::format(R"({{
  "model": {{"name": {}, "weight_bytes": {}, "kv_bytes_per_token": {}}},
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
        "mixed_decode_ms": {:.3g},
        "prefill_position_ms": {:.3g},
        "decode_position_ms": {:.3g}
      }}
    }}
  ]
}}
)",
                     serialize(boost::json::string(model)), memory.weight_bytes,
                     memory.page_bytes / limits.page_tokens, device,
                     memory.weight_bytes + limits.pages * memory.page_bytes, limits.page_tokens,
                     limits.batch_size, limits.batch_tokens, fmt::join(times.tokens, ", "),
                     fmt::join(times.prefill_ms, ", "), fmt::join(times.decode_ms, ", "),
                     times.mixed_decode_ms, times.prefill_position_ms, times.decode_position_ms);
}

} // namespace

int run_profile(const profile_options& options) {
  const configuration config = configure(options);
  spdlog::set_default_logger(spdlog::stderr_color_mt("troupe"));
  spdlog::set_pattern("%v");
  const deployment planned = plan_deployment(config, {});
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
  fmt::print("{}", describe(options.model, device.name, *loaded, times));
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the profile");
  return 0;
}

} // namespace troupe::cli
