#include "simulator/simulated_engine.hpp"

#include "base/ensure.hpp"
#include "model/decoder/decoder_sizes.hpp"
#include "model/model_files.hpp"
#include "model/sampler.hpp"
#include "simulator/simulated_memory.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace troupe {
namespace {

double interpolate(const std::vector<double>& xs, const std::vector<double>& ys, double x) {
  const auto right = std::lower_bound(xs.begin() + 1, xs.end() - 1, x) - xs.begin();
  const auto left = right - 1;
  return ys[left] + (ys[right] - ys[left]) * (x - xs[left]) / (xs[right] - xs[left]);
}

double logits_time_ms(const step_time_table& table, std::uint64_t rows) {
  if (rows == 0 || table.logits_ms.empty())
    return 0;
  return std::max(interpolate(table.tokens, table.logits_ms, static_cast<double>(rows)), 0.0);
}

/// Sums the earlier positions that the tokens [first, end) see, if none sees more than `most`.
double positions_seen(std::uint64_t first, std::uint64_t end, std::uint64_t most) {
  const std::uint64_t limited_from = std::clamp(most, first, end);
  const std::uint64_t count = limited_from - first;
  const std::uint64_t sum = count * first + count * (count - 1) / 2 + (end - limited_from) * most;
  return static_cast<double>(sum);
}

/// Tokens that are whole, visible text and never end a reply.
std::vector<token_id> printable_tokens(const model_card& card) {
  std::vector<token_id> tokens;
  const auto size = std::min<std::size_t>(card.vocabulary, card.tokens.size());
  for (token_id id = 0; std::cmp_less(id, size); ++id) {
    const std::string_view text = card.tokens.bytes(id);
    if (!text.empty() && std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }) &&
        !card.tokens.is_special(id) && std::ranges::count(card.stop_tokens, id) == 0)
      tokens.push_back(id);
  }
  if (tokens.empty())
    throw std::runtime_error("the model has no printable token for a simulated device to write");
  return tokens;
}

class simulated_engine final : public engine {
public:
  simulated_engine(const simulated_pool& pool, node_overhead overhead, engine_limits limits,
                   const model_card& card)
      : step_time_(pool.step_time), overhead_(overhead), limits_(std::move(limits)),
        model_layers_(card.layers),
        logits_work_(step_time_.logits_ms.empty() ? 0 : pool.logits_work),
        layers_work_(limits_.layer_table.work({0, card.layers}) - logits_work_),
        alphabet_(printable_tokens(card)), masks_(card.tokens, card.vocabulary, card.stop_tokens) {}

  [[nodiscard]] engine_limits limits() const override { return limits_; }

  step_result run(const step& work) override {
    step_result result;
    result.entries.reserve(work.entries().size());
    // As on a real device, only entries with the same layers share a pass.
    std::map<layer_range, step_shape> passes;
    for (const step_entry& entry : work.entries()) {
      ensure(limits_.layers.contains(entry.layers) && !entry.tokens.empty(),
             "a simulated entry has tokens, and runs layers that are here");
      passes[entry.layers].add(entry, limits_.groups);
      result.entries.push_back(compute(entry));
    }
    // A step that repeats would repeat its rounding, and in time miss an arrival that it should
    // meet.
    for (const auto& [layers, shape] : passes)
      owed_ns_ += pass_nanoseconds(layers, shape);
    if (!passes.empty())
      owed_ns_ += 1e6 * overhead_.step_ms;
    result.time = duration(std::max(std::llround(owed_ns_), 1LL));
    owed_ns_ -= static_cast<double>(result.time.count());
    return result;
  }

private:
  /// The layers share their time by their work, and the last one makes the logits alone.
  [[nodiscard]] double pass_nanoseconds(layer_range layers, const step_shape& shape) const {
    const double logits_ns = step_time_.logits_nanoseconds(shape);
    const double layers_ns = step_time_.nanoseconds(shape) - logits_ns;
    const double work = limits_.layer_table.work(layers);
    if (layers.end < model_layers_)
      return layers_ns * (work / layers_work_);
    return layers_ns * ((work - logits_work_) / layers_work_) + logits_ns +
           1e6 * overhead_.token_ms * static_cast<double>(shape.logits());
  }

  [[nodiscard]] entry_result compute(const step_entry& entry) {
    entry_result made;
    if (entry.layers.end < model_layers_) {
      made.activations.resize(entry.tokens.size() * limits_.width);
      return made;
    }
    for (const token_id successor : entry.successors)
      made.tokens.push_back(score(successor, *entry.sampling));
    if (!entry.samples)
      return made;
    if (entry.sampling->grammar.empty())
      made.tokens.push_back(score(draw(entry, alphabet_), *entry.sampling));
    else if (const auto allowed = allowed_tokens(masks_, entry))
      made.tokens.push_back(score(draw(entry, tokens_in(*allowed)), *entry.sampling));
    return made;
  }

  [[nodiscard]] static token_id draw(const step_entry& entry, std::span<const token_id> choices) {
    constexpr std::uint64_t odd_spreader = 0x9E3779B97F4A7C15;
    const sampling_options& options = *entry.sampling;
    const bool greedy = options.temperature == 0;
    const double uniform =
        uniform_at((greedy ? 0 : options.seed) + odd_spreader * entry.tokens.back(),
                   greedy ? 0 : options.choice,
                   entry.position + static_cast<std::uint32_t>(entry.tokens.size()));
    return choices[static_cast<std::size_t>(uniform * static_cast<double>(choices.size()))];
  }

  /// Every token is as likely as any other.
  [[nodiscard]] scored_token score(token_id token, const sampling_options& options) const {
    if (!options.log_probabilities)
      return {token};
    scored_token scored{token, -std::log(static_cast<float>(alphabet_.size()))};
    if (options.top_logprobs > 0)
      scored.top_logprobs.push_back({token, scored.log_probability});
    for (auto other = alphabet_.begin();
         other != alphabet_.end() && scored.top_logprobs.size() < options.top_logprobs; ++other)
      if (*other != token)
        scored.top_logprobs.push_back({*other, scored.log_probability});
    return scored;
  }

  step_time_table step_time_;
  node_overhead overhead_;
  engine_limits limits_;
  std::uint32_t model_layers_;
  double logits_work_;
  /// The work of all the model's layers, without the logits.
  double layers_work_;
  double owed_ns_ = 0;
  std::vector<token_id> alphabet_;
  grammar_masks masks_;
};

} // namespace

void step_shape::add(const step_entry& entry, const page_groups& groups) {
  const std::uint64_t count = entry.tokens.size();
  const std::uint64_t end = entry.position + count;
  const double positions =
      (groups.full_pages * positions_seen(entry.position, end, end) +
       groups.window_pages * positions_seen(entry.position, end, groups.window)) /
      std::max(groups.full_pages + groups.window_pages, 1U);
  // A replay reads its reply back in chunks, which cost as a prompt's do.
  if (count == 1 && entry.position >= entry.prompt_tokens) {
    ++decodes;
    decode_positions += positions;
  } else {
    prompt_tokens += count;
    prompt_positions += positions;
    prompt_logits += entry.successors.size() + (entry.samples ? 1 : 0);
  }
}

double step_time_table::nanoseconds(const step_shape& shape) const {
  double ms = interpolate(tokens, shape.prompt_tokens > 0 ? prefill_ms : decode_ms,
                          static_cast<double>(shape.prompt_tokens + shape.decodes));
  if (shape.prompt_tokens > 0 && shape.decodes > 0)
    ms = ms * mixed_factor + static_cast<double>(shape.decodes) * mixed_decode_ms;
  if (shape.prompt_tokens > 0)
    ms += logits_time_ms(*this, shape.logits()) - logits_time_ms(*this, 1);
  ms += shape.prompt_positions * prefill_position_ms + shape.decode_positions * decode_position_ms;
  // A line that is carried on may fall below zero, or climb past what a clock can add.
  return std::clamp(ms * 1e6, 1.0, 1e17);
}

double step_time_table::logits_nanoseconds(const step_shape& shape) const {
  return std::min(1e6 * logits_time_ms(*this, shape.logits()), nanoseconds(shape));
}

std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_files& model,
                                              const engine_settings& settings) {
  engine_limits limits = simulated_memory(pool, model, settings)
                             .limits(settings.layers.value_or(model.config.all_layers()));
  limits.vocabulary = model.config.vocabulary;
  limits.width = crossing_width(model.config);
  return std::make_unique<simulated_engine>(pool, node_overhead(), std::move(limits), *model.card);
}

std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_card& card,
                                              std::optional<layer_range> layers) {
  engine_limits limits =
      simulated_memory(pool, card.layers).limits(layers.value_or(layer_range{0, card.layers}));
  limits.vocabulary = card.vocabulary;
  limits.width = 1;
  limits.has_pages = false;
  return std::make_unique<simulated_engine>(pool, pool.overhead, std::move(limits), card);
}

} // namespace troupe
