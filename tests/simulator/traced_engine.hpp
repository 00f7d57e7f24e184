#pragma once

#include "messages/engine.hpp"
#include "tests/simulator/job_ledger.hpp"

#include <utility>

namespace troupe::test {

/// Enters the steps of an engine of width 1 in a ledger. Each row that it sends has a second float,
/// the number of its job, by which the next stage knows whose rows it runs.
class traced_engine final : public engine {
public:
  traced_engine(std::unique_ptr<engine> inner, job_ledger& ledger)
      : inner_(std::move(inner)), ledger_(ledger) {}

  [[nodiscard]] engine_limits limits() const override {
    engine_limits widened = inner_->limits();
    widened.width = 2;
    return widened;
  }

  step_result run(const step& work) override {
    if (work.entries().empty())
      return inner_->run(work);
    step narrowed = work;
    for (step_entry& entry : std::get<forward_pass>(narrowed.work)) {
      std::vector<float>& rows = entry.activations;
      for (std::size_t row = 0; row < rows.size() / 2; ++row)
        rows[row] = rows[2 * row];
      rows.resize(rows.size() / 2);
    }
    step_result result = inner_->run(narrowed);
    for (std::size_t index = 0; index < result.entries.size(); ++index)
      trace(work.entries()[index], result.entries[index].activations);
    return result;
  }

private:
  void trace(const step_entry& entry, std::vector<float>& made) {
    if (entry.prompt_tokens == 0) // It is warming up.
      return;
    const auto source =
        entry.activations.empty() ? 0 : static_cast<std::uint32_t>(entry.activations.back());
    const auto number = static_cast<float>(ledger_.note(this, entry, source, !made.empty()));
    for (const float value : std::exchange(made, {}))
      made.insert(made.end(), {value, number});
  }

  std::unique_ptr<engine> inner_;
  job_ledger& ledger_;
};

} // namespace troupe::test
