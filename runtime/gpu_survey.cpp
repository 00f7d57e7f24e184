#include "runtime/gpu_survey.hpp"

#include "gpu/cuda/cards.hpp"
#include "gpu/cuda/loader.hpp"
#include "gpu/self_test.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

namespace troupe {

std::shared_ptr<gpu::backend> open_gpu(int index) {
  std::shared_ptr<gpu::backend> opened = gpu::make_cuda_backend(index);
  gpu::self_test(*opened);
  return opened;
}

std::vector<int> gpu_survey::usable(const device_choice& choice) {
  using enum device_choice::kind;
  if (choice.which == cpu)
    return {};
  try {
    count_ = gpu::count_cuda_devices();
    if (choice.which != one_gpu)
      return test_all();
    open_gpu(choice.gpu);
    return {choice.gpu};
  } catch (const std::runtime_error& error) {
    if (choice.which != automatic)
      throw std::runtime_error(fmt::format("--device cuda: {}", error.what()));
    if (count_ == 0)
      cuda_failure_ = error.what();
    spdlog::info("using the CPU, as there is no usable GPU: {}", error.what());
    return {};
  }
}

/// Throws, saying why, if none passes.
std::vector<int> gpu_survey::test_all() {
  std::vector<int> passed;
  std::vector<std::string> failures;
  for (int index = 0; index < count_; ++index) {
    try {
      open_gpu(index);
      passed.push_back(index);
    } catch (const std::runtime_error& error) {
      leave_out(index, failures.emplace_back(error.what()));
    }
  }
  if (passed.empty())
    throw std::runtime_error(fmt::format("{}", fmt::join(failures, "; ")));
  return passed;
}

void gpu_survey::leave_out(int index, const std::string& reason) {
  reasons_.try_emplace(index, reason);
}

std::vector<unused_gpu> gpu_survey::unused(const std::set<int>& used) const {
  const auto describe = [](std::string name, const std::string& reason) {
    return reason.empty() ? unused_gpu{std::move(name), "--device leaves it out", true}
                          : unused_gpu{std::move(name), reason};
  };
  std::vector<unused_gpu> gpus;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool all_hidden = visible != nullptr && (*visible == '\0' || *visible == '-');
  if (count_ == 0)
    for (const std::string& address : gpu::nvidia_cards())
      gpus.push_back(all_hidden ? unused_gpu{address, "CUDA_VISIBLE_DEVICES hides it", true}
                                : describe(address, cuda_failure_));
  for (int index = 0; index < count_; ++index)
    if (!used.contains(index))
      gpus.push_back(describe(fmt::format("cuda:{}", index),
                              reasons_.contains(index) ? reasons_.at(index) : ""));
  return gpus;
}

} // namespace troupe
