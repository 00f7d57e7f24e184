#pragma once

#include "base/ensure.hpp"
#include "simulator/simulated_engine.hpp"
#include "tests/actors/scripted.hpp"

namespace troupe::test {

struct audit_settings {
  bool has_pages = true;
  /// With pages: the bytes that each token takes in a transfer, beyond those that matter.
  std::size_t padding = 0;
  /// Without: the time that each takes.
  double transfer_seconds = 0;
};

/// Times its steps as a simulated engine does, and checks them against the limits. With pages, its
/// tokens depend on all that it reads back through them. An activation is a digest of the tokens
/// and the layers so far, which the next stage checks.
class audited_engine final : public engine {
public:
  audited_engine(const simulated_pool& device, const model_card& card, layer_range layers,
                 const audit_settings& settings)
      : simulated_(make_simulated_engine(device, card, layers)), limits_(simulated_->limits()),
        slots_(std::size_t{limits_.pages} * limits_.page_tokens) {
    limits_.has_pages = settings.has_pages;
    limits_.page_form = std::to_string(limits_.page_tokens);
    limits_.page_bytes =
        settings.has_pages ? limits_.page_tokens * (sizeof(slot) + settings.padding) : 0;
    limits_.transfer_seconds = settings.has_pages ? 0 : settings.transfer_seconds;
  }

  [[nodiscard]] engine_limits limits() const override { return limits_; }

  step_result run(const step& work) override {
    if (const auto* copies = std::get_if<page_copies>(&work.work))
      return copy_pages(*copies);
    ensure(work.entries().size() <= limits_.batch_size, "a step is within the batch size");
    step_result result = simulated_->run(work);
    std::size_t counted_pages = 0;
    for (std::size_t index = 0; index < work.entries().size(); ++index) {
      const step_entry& entry = work.entries()[index];
      if (limits_.has_pages)
        compute(entry, result.entries[index]);
      else
        counted_pages += (entry.position + entry.tokens.size() - 1) / limits_.page_tokens + 1;
    }
    ensure(counted_pages <= limits_.pages, "a step's sequences fit the memory");
    return result;
  }

private:
  /// Like real keys and values, it depends on its layers and on every token before it.
  struct slot {
    token_id token = 0;
    layer_range layers;
    std::uint32_t context = 0;
  };

  void compute(const step_entry& entry, entry_result& made) {
    const std::uint32_t size = limits_.page_tokens;
    const bool is_warm_up = entry.prompt_tokens == 0;
    std::vector<token_id> seen(entry.position + entry.tokens.size());
    std::uint32_t context = 1;
    for (std::uint32_t position = 0; position < seen.size(); ++position) {
      slot& held = slots_.at(entry.pages.at(position / size) * size + position % size);
      const std::uint32_t row = position - entry.position;
      if (position >= entry.position)
        held = {entry.tokens[row], entry.layers, context};
      ensure(held.context == context && held.layers == entry.layers,
             "a page was computed for these layers and the tokens before it");
      seen[position] = held.token;
      context = context * 1'000'003 + held.token;
      if (position < entry.position || is_warm_up)
        continue;
      const auto after = [context](std::uint32_t layers) {
        return static_cast<float>(context % 999'983 + layers);
      };
      ensure(entry.layers.begin == 0 || entry.activations.at(row) == after(entry.layers.begin),
             "the stage before read the same tokens, and ran the layers before");
      if (entry.layers.end < scripted_layers)
        made.activations.at(row) = after(entry.layers.end);
    }
    if (entry.samples && entry.layers.end == scripted_layers)
      made.tokens.back().token = mixing_script(seen);
  }

  step_result copy_pages(const page_copies& work) {
    const std::size_t size = limits_.page_tokens;
    step_result result{.time = std::chrono::milliseconds(2)};
    for (const page_copy& write : work.writes)
      for (std::size_t i = 0; i < write.pages.size(); ++i)
        std::memcpy(&slots_.at(write.pages[i] * size), &write.bytes.at(i * limits_.page_bytes),
                    size * sizeof(slot));
    for (const page_copy& read : work.reads) {
      std::string& bytes = result.read.emplace_back(read.pages.size() * limits_.page_bytes, '\0');
      for (std::size_t i = 0; i < read.pages.size(); ++i)
        std::memcpy(&bytes[i * limits_.page_bytes], &slots_.at(read.pages[i] * size),
                    size * sizeof(slot));
    }
    return result;
  }

  std::unique_ptr<engine> simulated_;
  engine_limits limits_;
  std::vector<slot> slots_;
};

} // namespace troupe::test
