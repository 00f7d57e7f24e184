#include "model/simulated/simulated_engine.hpp"

#include "base/ensure.hpp"
#include "model/model_files.hpp"
#include "model/sampler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {
namespace {

constexpr std::uint32_t default_batch_size = 256;
constexpr std::uint32_t default_batch_tokens = 768;
constexpr std::uint64_t most_pages = 1U << 27;

double interpolate(const std::vector<double>& xs, const std::vector<double>& ys, double x) {
  const auto right = std::lower_bound(xs.begin() + 1, xs.end() - 1, x) - xs.begin();
  const auto left = right - 1;
  return ys[left] + (ys[right] - ys[left]) * (x - xs[left]) / (xs[right] - xs[left]);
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

engine_limits choose_limits(const simulated_pool& pool, const decoder_config& config,
                            const engine_settings& settings) {
  const std::uint64_t context = settings.max_context.value_or(config.context);
  if (context > config.context)
    throw std::runtime_error(fmt::format("--max-context {} is more than the model's limit of {}",
                                         context, config.context));
  const std::uint32_t size =
      settings.max_batch_size.value_or(pool.max_batch_size.value_or(default_batch_size));
  const std::uint32_t tokens = settings.max_batch_tokens.value_or(
      pool.max_batch_tokens.value_or(std::max(default_batch_tokens, 2 * size)));

  const auto pages_for = [&](std::uint64_t count) {
    return (count + pool.page_tokens - 1) / pool.page_tokens;
  };
  // By default, a key and a value of 16 bits for each layer, head and dimension.
  const std::uint64_t token_bytes = pool.kv_bytes_per_token.value_or(
      std::uint64_t{4} * config.layers * config.kv_heads * config.head_size);
  const auto pages_in = [&](std::uint64_t bytes) { return bytes / token_bytes / pool.page_tokens; };
  // As on a real device, no more than a full batch of full contexts can fill. This also bounds the
  // prefix cache's bookkeeping, which is the only memory that a simulated page costs.
  std::uint64_t pages = pages_for(context) * std::min(size, tokens);
  if (settings.kv_memory)
    pages = pages_in(*settings.kv_memory);
  else if (pool.memory_bytes)
    pages = std::min(pages, pages_in(*pool.memory_bytes - pool.weight_bytes));
  pages = std::min(pages, most_pages);
  if (const std::uint64_t needed = pages_for(settings.max_context.value_or(1)); pages < needed)
    throw std::runtime_error(
        fmt::format("the simulated KV pool holds {} tokens of {} each, and {} are needed; see {}",
                    pages * pool.page_tokens, format_size(token_bytes), needed * pool.page_tokens,
                    settings.kv_memory ? "--kv-memory" : "memory_bytes"));

  return {.layers = {0, config.layers},
          .vocabulary = config.vocabulary,
          .context = static_cast<std::uint32_t>(std::min(context, pages * pool.page_tokens)),
          .pages = static_cast<std::uint32_t>(pages),
          .page_tokens = pool.page_tokens,
          .batch_size = std::min(size, tokens),
          .batch_tokens = tokens};
}

class simulated_engine final : public engine {
public:
  simulated_engine(step_time_table step_time, engine_limits limits, std::vector<token_id> alphabet)
      : step_time_(std::move(step_time)), limits_(limits), alphabet_(std::move(alphabet)) {}

  [[nodiscard]] engine_limits limits() const override { return limits_; }

  step_result run(const step& work) override {
    step_result result;
    result.entries.reserve(work.entries.size());
    step_shape shape;
    for (const step_entry& entry : work.entries) {
      ensure(entry.layers == limits_.layers && !entry.tokens.empty(),
             "a simulated entry has tokens and runs the whole model");
      shape.add(entry);
      std::vector<scored_token>& made = result.entries.emplace_back().tokens;
      for (const token_id successor : entry.successors)
        made.push_back(score(successor, *entry.sampling));
      if (entry.samples)
        made.push_back(score(draw(entry), *entry.sampling));
    }
    // A step that repeats would repeat its rounding, and in time miss an arrival that it should
    // meet.
    owed_ns_ += step_time_.nanoseconds(shape);
    result.time = duration(std::max(std::llround(owed_ns_), 1LL));
    owed_ns_ -= static_cast<double>(result.time.count());
    return result;
  }

private:
  [[nodiscard]] token_id draw(const step_entry& entry) const {
    constexpr std::uint64_t odd_spreader = 0x9E3779B97F4A7C15;
    const sampling_options& options = *entry.sampling;
    const bool greedy = options.temperature == 0;
    const double uniform =
        uniform_at((greedy ? 0 : options.seed) + odd_spreader * entry.tokens.back(),
                   greedy ? 0 : options.choice,
                   entry.position + static_cast<std::uint32_t>(entry.tokens.size()));
    return alphabet_[static_cast<std::size_t>(uniform * static_cast<double>(alphabet_.size()))];
  }

  /// Every token is as likely as any other.
  [[nodiscard]] scored_token score(token_id token, const sampling_options& options) const {
    if (!options.log_probabilities)
      return {token};
    scored_token scored{token, -std::log(static_cast<float>(alphabet_.size()))};
    if (options.likeliest > 0)
      scored.likeliest.push_back({token, scored.log_probability});
    for (auto other = alphabet_.begin();
         other != alphabet_.end() && scored.likeliest.size() < options.likeliest; ++other)
      if (*other != token)
        scored.likeliest.push_back({*other, scored.log_probability});
    return scored;
  }

  step_time_table step_time_;
  engine_limits limits_;
  double owed_ns_ = 0;
  std::vector<token_id> alphabet_;
};

} // namespace

void step_shape::add(const step_entry& entry) {
  const std::uint64_t count = entry.tokens.size();
  // A replay reads its reply back in chunks, which cost as a prompt's do.
  if (count == 1 && entry.position >= entry.prompt_tokens) {
    ++decodes;
    decode_positions += entry.position;
  } else {
    prompt_tokens += count;
    prompt_positions += count * entry.position + count * (count - 1) / 2;
  }
}

double step_time_table::nanoseconds(const step_shape& shape) const {
  double ms = interpolate(tokens, shape.prompt_tokens > 0 ? prefill_ms : decode_ms,
                          static_cast<double>(shape.prompt_tokens + shape.decodes));
  if (shape.prompt_tokens > 0 && shape.decodes > 0)
    ms = ms * mixed_factor + static_cast<double>(shape.decodes) * mixed_decode_ms;
  ms += static_cast<double>(shape.prompt_positions) * prefill_position_ms +
        static_cast<double>(shape.decode_positions) * decode_position_ms;
  // A line that is carried on may fall below zero, or climb past what a clock can add.
  return std::clamp(ms * 1e6, 1.0, 1e17);
}

std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_files& model,
                                              const engine_settings& settings) {
  return std::make_unique<simulated_engine>(
      pool.step_time, choose_limits(pool, model.config, settings), printable_tokens(*model.card));
}

std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_card& card) {
  const decoder_config config{.vocabulary = card.vocabulary,
                              .layers = card.layers,
                              .kv_heads = 1,
                              .head_size = 1,
                              .context = most_pages};
  engine_limits limits = choose_limits(pool, config, {});
  limits.has_pages = false;
  return std::make_unique<simulated_engine>(pool.step_time, limits, printable_tokens(card));
}

} // namespace troupe
