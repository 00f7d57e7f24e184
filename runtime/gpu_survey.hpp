#pragma once

#include "config/configuration.hpp"
#include "gpu/backend.hpp"
#include "messages/node_state.hpp"

#include <set>

namespace troupe {

/// Throws std::runtime_error unless that GPU opens and passes the self-test.
std::shared_ptr<gpu::backend> open_gpu(int index);

/// Finds the GPUs that models may use, and remembers why the others go unused.
class gpu_survey {
public:
  /// The GPUs that `choice` names and that pass the self-test. None means the CPU. Throws
  /// std::runtime_error, saying why, if `choice` demands a GPU and there is none.
  std::vector<int> usable(const device_choice& choice);

  void leave_out(int index, const std::string& reason);

  /// The machine's GPUs, apart from those in `used`.
  [[nodiscard]] std::vector<unused_gpu> unused(const std::set<int>& used) const;

private:
  std::vector<int> test_all();

  /// The number of GPUs that CUDA sees, once it has been asked.
  int count_ = 0;
  /// Why CUDA sees no GPU.
  std::string cuda_failure_;
  std::map<int, std::string> reasons_;
};

} // namespace troupe
