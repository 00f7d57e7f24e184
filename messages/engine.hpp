#pragma once

#include "messages/steps.hpp"

namespace troupe {

/// A model on a device: a step in, tokens or results out. Only its device's thread touches it.
class engine {
public:
  engine() = default;
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  virtual ~engine() = default;

  [[nodiscard]] virtual engine_limits limits() const = 0;

  /// An entry's result does not depend on the others. Throws `device_error` if the device fails.
  virtual step_result run(const step& work) = 0;

  /// Does a small piece of work that a later step would otherwise wait for, and returns whether
  /// there is more. The device calls it only while it has no step to run.
  virtual bool use_idle_time() { return false; }

  /// What a batcher is warmed up with: the first item alone, and then all as one batch.
  [[nodiscard]] virtual std::vector<batch_item> sample_items() const { return {}; }
};

} // namespace troupe
