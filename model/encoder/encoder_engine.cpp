#include "model/encoder/encoder_engine.hpp"

#include "messages/encoder_item.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace troupe {
namespace {

/// Sequences side by side, with no padding.
struct packed_batch {
  std::vector<token_id> tokens;
  std::vector<gpu::sequence_slice> sequences;
  /// The same rows, with each prompt that the pooling leaves out as a slice of its own.
  std::vector<gpu::sequence_slice> parts;
  /// Each with its row of the pooled buffer.
  std::vector<std::pair<item_result*, std::size_t>> results;

  void add(std::span<const token_id> item, std::uint32_t left_out, item_result& result) {
    const auto first = static_cast<std::uint32_t>(tokens.size());
    const auto rows = static_cast<std::uint32_t>(item.size());
    tokens.insert(tokens.end(), item.begin(), item.end());
    sequences.push_back({first, rows});
    if (left_out > 0)
      parts.push_back({first, left_out});
    results.emplace_back(&result, parts.size());
    parts.push_back({first + left_out, rows - left_out});
  }
};

class encoder_engine final : public engine {
public:
  encoder_engine(std::shared_ptr<gpu::backend> device, const encoder_config& config,
                 encoder_weights weights, const gpu::batch_limits& limits)
      : device_(std::move(device)), config_(config), weights_(std::move(weights)), limits_(limits) {
    using enum gpu::buffer_use;
    const std::uint32_t rows = std::max(limits.rows, limits.context);
    hidden_ = device_->allocate_buffer(rows, config.width, general);
    qkv_ = device_->allocate_buffer(rows, std::size_t{3} * config.width, general);
    attended_ = device_->allocate_buffer(rows, config.width, product_input);
    inner_ = device_->allocate_buffer(rows, config.feed_forward_width, general);
    const std::uint32_t parts =
        config.include_prompt ? limits.sequences : std::min(rows, 2 * limits.sequences);
    pooled_ = device_->allocate_buffer(parts, config.width, general);
    std::vector<gpu::operation> list = operations();
    const gpu::pool pool{hidden_.get(), config_.pooling, pooled_.get()};
    if (config.include_prompt)
      list.emplace_back(pool);
    else
      pooling_program_ = device_->prepare({pool}, {rows, parts, limits.context});
    program_ = device_->prepare(std::move(list), {rows, limits.sequences, limits.context});
  }

  [[nodiscard]] engine_limits limits() const override {
    return {.layers = {0, config_.layers},
            .vocabulary = config_.vocabulary,
            .context = limits_.context,
            .batch_size = limits_.sequences,
            .batch_tokens = limits_.rows,
            .has_pages = false,
            .kind = service_kind::encoder};
  }

  step_result run(const step& work) override {
    step_result result{.items = std::vector<item_result>(work.items().size())};
    packed_batch batch;
    for (std::size_t index = 0; index < work.items().size(); ++index) {
      std::string_view bytes = work.items()[index].bytes;
      std::uint32_t left_out = 0;
      if (!config_.include_prompt)
        bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&left_out), sizeof left_out));
      std::vector<token_id> tokens(bytes.size() / sizeof(token_id));
      std::copy_n(bytes.begin(), std::span(tokens).size_bytes(),
                  reinterpret_cast<char*>(tokens.data()));
      if (std::string fault = fault_of(bytes, tokens, left_out); !fault.empty()) {
        result.items[index] = {.failure = std::move(fault), .invalid = true};
        continue;
      }
      if (batch.sequences.size() == limits_.sequences ||
          batch.tokens.size() + tokens.size() > limits_.rows)
        run_batch(std::exchange(batch, {}));
      batch.add(tokens, left_out, result.items[index]);
    }
    run_batch(batch);
    return result;
  }

  /// Short sentences that fill a batch.
  [[nodiscard]] std::vector<batch_item> sample_items() const override {
    const std::uint32_t length = std::min({16U, limits_.rows, limits_.context});
    std::vector<batch_item> items(
        std::min(limits_.sequences, limits_.rows / length),
        {encoder_item_bytes(std::vector<token_id>(length), config_.include_prompt, 0), length});
    return items;
  }

private:
  [[nodiscard]] std::vector<gpu::operation> operations() const {
    const auto norm = [&](const encoder_weights::norm& by) {
      return gpu::layer_norm{hidden_.get(), by.scale.get(), by.bias.get(), config_.norm_epsilon};
    };
    // What goes into the hidden state is added to it.
    const auto dense = [&](const auto& in, const encoder_weights::dense& by, const auto& out) {
      return gpu::linear{in.get(), by.weights.get(), by.bias.get(), out == hidden_, out.get()};
    };
    std::vector<gpu::operation> list{gpu::embed{weights_.words.get(), hidden_.get()},
                                     gpu::add_positions{weights_.positions.get(), hidden_.get()},
                                     norm(weights_.embedding_norm)};
    for (const encoder_weights::layer& layer : weights_.layers)
      list.insert(list.end(), {dense(hidden_, layer.qkv, qkv_),
                               gpu::attend_within{qkv_.get(), config_.heads, attended_.get()},
                               dense(attended_, layer.output, hidden_), norm(layer.attention_norm),
                               dense(hidden_, layer.up, inner_), gpu::gelu{inner_.get()},
                               dense(inner_, layer.down, hidden_), norm(layer.feed_forward_norm)});
    return list;
  }

  /// Says what is wrong with an item; empty for a good one.
  [[nodiscard]] std::string fault_of(std::string_view bytes, std::span<const token_id> tokens,
                                     std::uint32_t left_out) const {
    if (tokens.empty() || bytes.size() != tokens.size_bytes())
      return "it must be one or more token ids of 4 bytes each";
    if (left_out >= tokens.size())
      return "its prompt leaves no token to pool";
    if (tokens.size() > limits_.context)
      return fmt::format("it has {} tokens, and the limit is {}", tokens.size(), limits_.context);
    for (const token_id token : tokens)
      if (static_cast<std::uint32_t>(token) >= config_.vocabulary)
        return fmt::format("it holds the token id {}, and the model's run from 0 to {}", token,
                           config_.vocabulary - 1);
    return "";
  }

  void run_batch(const packed_batch& batch) {
    if (batch.sequences.empty())
      return;
    const auto rows = static_cast<std::uint32_t>(batch.tokens.size());
    program_->run({rows, batch.tokens, batch.sequences});
    if (pooling_program_)
      pooling_program_->run({rows, {}, batch.parts});
    std::vector<float> vectors(batch.parts.size() * config_.width);
    device_->read(*pooled_, 0, vectors);
    for (const auto& [result, row] : batch.results)
      *result = finish(std::span(vectors).subspan(row * config_.width, config_.width));
  }

  [[nodiscard]] item_result finish(std::span<float> vector) const {
    const double length =
        std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    if (!std::isfinite(length))
      return {.failure = "the model's output is not finite"};
    if (config_.unit_length && length > 0)
      for (float& value : vector)
        value = static_cast<float>(value / length);
    return {std::string(reinterpret_cast<const char*>(vector.data()), vector.size_bytes())};
  }

  std::shared_ptr<gpu::backend> device_;
  encoder_config config_;
  encoder_weights weights_;
  gpu::batch_limits limits_;
  std::unique_ptr<gpu::buffer> hidden_;
  std::unique_ptr<gpu::buffer> qkv_;
  std::unique_ptr<gpu::buffer> attended_;
  std::unique_ptr<gpu::buffer> inner_;
  std::unique_ptr<gpu::buffer> pooled_;
  std::unique_ptr<gpu::program> program_;
  /// Set if prompts are left out, since the pooling then divides the rows otherwise than attention.
  std::unique_ptr<gpu::program> pooling_program_;
};

} // namespace

std::unique_ptr<engine> make_encoder_engine(std::shared_ptr<gpu::backend> device,
                                            const encoder_config& config, encoder_weights weights,
                                            const gpu::batch_limits& limits) {
  return std::make_unique<encoder_engine>(std::move(device), config, std::move(weights), limits);
}

} // namespace troupe
