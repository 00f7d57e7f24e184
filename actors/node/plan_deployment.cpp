#include "actors/node/plan_deployment.hpp"

#include "gpu/cpu/cpu_backend.hpp"
#include "gpu/cuda/loader.hpp"
#include "gpu/self_test.hpp"
#include "model/engine_loader.hpp"
#include "model/hub/hub.hpp"
#include "model/simulated/simulated_engine.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <map>

namespace troupe {
namespace {

/// Devices are numbered as CUDA numbers them, with this for the CPU.
constexpr int the_cpu = -1;

std::shared_ptr<gpu::backend> open_device(int device, unsigned threads) {
  if (device == the_cpu)
    return gpu::make_cpu_backend(threads);
  std::shared_ptr<gpu::backend> opened = gpu::make_cuda_backend(device);
  gpu::self_test(*opened);
  return opened;
}

/// The GPUs that pass the self-test. Throws, saying why, if none does.
std::vector<int> usable_gpus() {
  std::vector<int> usable;
  std::vector<std::string> problems;
  for (int device = 0, count = gpu::count_cuda_devices(); device < count; ++device) {
    try {
      open_device(device, 0);
      usable.push_back(device);
    } catch (const std::runtime_error& error) {
      problems.emplace_back(error.what());
    }
  }
  if (usable.empty())
    throw std::runtime_error(fmt::format("{}", fmt::join(problems, "; ")));
  for (const std::string& problem : problems)
    spdlog::warn("leaving a GPU out: {}", problem);
  return usable;
}

std::vector<int> choose_devices(const device_choice& choice) {
  using enum device_choice::kind;
  if (choice.which == cpu)
    return {the_cpu};
  try {
    if (choice.which != one_gpu)
      return usable_gpus();
    open_device(choice.gpu, 0);
    return {choice.gpu};
  } catch (const std::runtime_error& error) {
    if (choice.which != automatic)
      throw std::runtime_error(fmt::format("--device cuda: {}", error.what()));
    spdlog::info("using the CPU, as there is no usable GPU: {}", error.what());
    return {the_cpu};
  }
}

bool is_simulated(const service_settings& service) {
  return service.device.which == device_choice::kind::simulated;
}

device_plan plan_simulated_device(const service_settings& service, const model_files& model,
                                  std::size_t number) {
  return {fmt::format("simulated:{}", number),
          {service.name()},
          [pool = read_simulated_pool(service.device.file), model, settings = service.engine] {
            std::vector<std::unique_ptr<engine>> engines;
            engines.push_back(make_simulated_engine(pool, model, settings));
            return engines;
          }};
}

model_files fetch_model(const service_settings& service, const std::stop_token& stop) {
  const auto source = open_model(service.source, stop);
  try {
    model_files model = read_model(*source, service.random_weights || is_simulated(service));
    if (is_simulated(service)) { // Its text is no model's, so its work must never move to one.
      model_card marked = *model.card;
      marked.fingerprint = sha256_hex("simulated " + marked.fingerprint);
      model.card = std::make_shared<const model_card>(std::move(marked));
    }
    if (model.encoder && is_simulated(service))
      throw std::runtime_error("an embedding model cannot run on a simulated device");
    if (model.encoder && service.truncate) {
      model_card cutting = *model.card;
      cutting.truncates = true;
      model.card = std::make_shared<const model_card>(std::move(cutting));
    }
    if (!model.encoder && !model.card->chat)
      spdlog::warn("{} takes completions but no chats: {}", service.name(),
                   model.card->chat_problem);
    return model;
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    if (cause.find(service.source) != std::string_view::npos)
      throw;
    throw std::runtime_error(fmt::format("{}: {}", service.source, cause));
  }
}

} // namespace

deployment plan_deployment(const configuration& config, const std::stop_token& stop) {
  std::map<device_choice, std::vector<int>> chosen;
  for (const service_settings& service : config.services)
    if (!is_simulated(service) && !chosen.contains(service.device))
      chosen[service.device] = choose_devices(service.device);

  deployment planned;
  std::map<int, std::vector<engine_request>> requests;
  for (const service_settings& service : config.services) {
    const model_files model = fetch_model(service, stop);
    planned.services.push_back({service.name(), model.card, service.admission});
    if (is_simulated(service))
      planned.devices.push_back(plan_simulated_device(service, model, planned.devices.size()));
    for (const int device : chosen[service.device])
      requests[device].push_back({service.name(), model, service.engine});
  }
  for (const auto& [device, engines] : requests) {
    device_plan& plan = planned.devices.emplace_back();
    plan.name = device == the_cpu ? "cpu" : fmt::format("cuda:{}", device);
    for (const engine_request& engine : engines)
      plan.services.push_back(engine.service);
    plan.load = [device = device, engines = engines, threads = config.node.threads, stop] {
      return load_engines(open_device(device, threads), engines, stop);
    };
  }
  for (device_plan& plan : planned.devices)
    for (const service_settings& service : config.services)
      plan.scheduling[service.name()] = service.scheduling;
  return planned;
}

} // namespace troupe
