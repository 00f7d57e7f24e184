#include "simulator/simulated_memory.hpp"

#include "base/ensure.hpp"
#include "model/decoder/decoder_sizes.hpp"
#include "model/layer_budget.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

constexpr std::uint32_t default_batch_size = 256;
constexpr std::uint32_t default_batch_tokens = 768;
constexpr std::uint32_t most_pages = 1U << 27;

/// Rounds up, but not for the error of a division that should have been exact.
std::uint64_t round_up(double amount) {
  return static_cast<std::uint64_t>(std::min(std::ceil(amount - 1e-6), 0x1p62));
}

} // namespace

layer_spread::layer_spread(const std::vector<double>& parts, std::optional<std::uint64_t> whole)
    : layers_(static_cast<std::uint32_t>(parts.size())), before_{0} {
  for (const double part : parts)
    before_.push_back(before_.back() + part);
  whole_ = whole.value_or(round_up(before_.back()));
}

double layer_spread::of(layer_range range) const {
  const auto whole = static_cast<double>(whole_);
  if (range.end - range.begin == layers_)
    return whole;
  return before_.empty() ? whole * (range.end - range.begin) / layers_
                         : before_[range.end] - before_[range.begin];
}

simulated_memory::simulated_memory(const simulated_pool& pool, std::uint32_t model_layers)
    : pool_(pool), layers_(model_layers), context_(most_pages),
      table_(pool.table.layers.size() == layers_ ? pool.table : layer_table{}),
      weights_(pool.layer_bytes.size() == layers_
                   ? layer_spread(pool.layer_bytes, pool.weight_bytes)
                   : layer_spread(pool.weight_bytes, layers_)),
      full_(pool.kv_bytes_per_token.value_or(std::uint64_t{4} * layers_), layers_),
      windowed_(pool.window_bytes_per_token, layers_), state_(pool.state_bytes, layers_),
      window_(pool.window) {}

simulated_memory::simulated_memory(const simulated_pool& pool, const model_files& model,
                                   const engine_settings& settings)
    : simulated_memory(pool, model.config.layer_count()) {
  if (const std::size_t listed = std::max(pool.layer_bytes.size(), pool.table.layers.size());
      listed != 0 && listed != layers_)
    throw std::runtime_error(fmt::format(
        "the simulated device's file describes {} layers, and the model has {}; remove its "
        "layer_bytes, layer_work, logits_work, expert_work, chosen_share and cuts, or profile "
        "this model",
        listed, layers_));
  settings_ = settings;
  context_ = model.config.context;
  table_.layers.resize(layers_);
  for (std::uint32_t layer = 0; layer < layers_; ++layer)
    table_.layers[layer].can_begin = model.card->layer_table.is_cut(layer);
  if (pool.kv_bytes_per_token)
    return;
  std::vector<double> full(layers_);
  std::vector<double> windowed(layers_);
  std::vector<double> state(layers_);
  for (std::uint32_t layer = 0; layer < layers_; ++layer)
    for (const auto& kept : cache_shape_of(model.config, {layer, layer + 1}))
      if (const auto* heads = std::get_if<gpu::kv_shape>(&kept)) {
        // A key and a value of 16 bits for each head and dimension.
        (heads->is_windowed ? windowed : full)[layer] = 4.0 * heads->kv_heads * heads->head_size;
        window_ = std::max(window_, model.config.layers[layer].attention()->window);
      } else {
        const auto& net = std::get<gpu::state_shape>(kept);
        state[layer] = sizeof(float) * (1.0 * net.value_heads * net.key_size * net.value_size +
                                        (net.taps - 1.0) * net.channels());
      }
  full_ = full;
  windowed_ = windowed;
  state_ = state;
}

std::uint64_t simulated_memory::memory() const {
  return std::min(pool_.memory_bytes.value_or(UINT64_MAX),
                  settings_.max_memory.value_or(UINT64_MAX));
}

std::uint32_t simulated_memory::batch_size() const {
  return settings_.max_batch_size.value_or(pool_.max_batch_size.value_or(default_batch_size));
}

std::uint32_t simulated_memory::batch_tokens() const {
  return settings_.max_batch_tokens.value_or(
      pool_.max_batch_tokens.value_or(std::max(default_batch_tokens, 2 * batch_size())));
}

/// As on a real device, a page holds a block of the full layers, if there are any.
pool_shape simulated_memory::shape_of(layer_range layers) const {
  const double full = full_.of(layers);
  const double windowed = windowed_.of(layers);
  const double state = state_.of(layers) / pool_.page_tokens;
  const double token_bytes = full > 0 ? full : windowed > 0 ? windowed : state;
  const auto pages_of = [token_bytes](double bytes) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(round_up(bytes / token_bytes), most_pages));
  };
  return {{pages_of(full), pages_of(windowed), windowed > 0 ? window_ : 0, pages_of(state)},
          std::max<std::uint64_t>(round_up(token_bytes), 1) * pool_.page_tokens,
          pool_.page_tokens,
          batch_tokens()};
}

engine_limits simulated_memory::limits(layer_range layers) const {
  const std::uint32_t context = settings_.max_context.value_or(context_);
  if (context > context_)
    throw std::runtime_error(
        fmt::format("--max-context {} is more than the model's limit of {}", context, context_));
  ensure(layer_range{0, layers_}.contains(layers), "the layers are the model's");
  const std::uint64_t weights = round_up(weights_.of(layers));
  const char* memory_source = memory() == settings_.max_memory ? "--max-memory" : "memory_bytes";
  if (weights >= memory())
    throw std::runtime_error(
        fmt::format("the simulated weights of layers {}:{} take {}, which leaves nothing of {}",
                    layers.begin, layers.end, format_size(weights), memory_source));

  const std::uint32_t sequences = std::min(batch_size(), batch_tokens());
  const pool_shape shape = shape_of(layers);
  // The default also bounds the prefix cache's bookkeeping, which is the only memory that a
  // simulated page costs.
  std::uint64_t pages = shape.useful_pages(context, sequences);
  if (settings_.kv_memory)
    pages = *settings_.kv_memory / shape.page_bytes;
  else if (memory() != UINT64_MAX)
    pages = std::min(pages, (memory() - weights) / shape.page_bytes);
  pages = std::min<std::uint64_t>(pages, most_pages);
  if (const std::uint32_t least = settings_.max_context.value_or(1); pages < shape.pages_for(least))
    throw std::runtime_error(fmt::format(
        "the simulated KV pool has {}, and a context of {} needs {} ({}); see {}",
        format_size(pages * shape.page_bytes), least,
        format_size(shape.pages_for(least) * shape.page_bytes), shape.describe_sequence(),
        settings_.kv_memory ? "--kv-memory" : memory_source));

  return {.layers = layers,
          .context = shape.longest_context(pages, context),
          .pages = static_cast<std::uint32_t>(pages),
          .page_tokens = pool_.page_tokens,
          .batch_size = sequences,
          .batch_tokens = batch_tokens(),
          .page_form = "simulated",
          .transfer_seconds = static_cast<double>(shape.page_bytes) / pool_.page_tokens /
                              pool_.transfer_bytes_per_s.value_or(HUGE_VAL),
          .groups = shape.groups,
          .layer_table = table_};
}

std::vector<std::uint32_t> simulated_memory::span_limits() const {
  const std::uint32_t context = settings_.max_context.value_or(std::min(context_, least_context));
  return longest_spans(table_, layers_, [&](layer_range layers) {
    const auto weights = static_cast<double>(round_up(weights_.of(layers)));
    const pool_shape shape = shape_of(layers);
    const double kv = settings_.kv_memory
                          ? static_cast<double>(*settings_.kv_memory)
                          : std::max(static_cast<double>(shape.pages_for(context)) *
                                         static_cast<double>(shape.page_bytes),
                                     settings_.max_context ? 0 : weights * least_kv_share);
    return weights + kv <= static_cast<double>(memory());
  });
}

} // namespace troupe
