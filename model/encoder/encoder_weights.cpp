#include "model/encoder/encoder_weights.hpp"

#include "base/units.hpp"
#include "gpu/elements.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace troupe {
namespace {

constexpr const char* word_table = "embeddings.word_embeddings.weight";

class weight_loader {
public:
  weight_loader(gpu::backend& device, const encoder_config& config, const checkpoint& source,
                const std::stop_token& stop)
      : device_(device), config_(config), source_(source), stop_(stop), stored_(source.names()),
        // A checkpoint saved along with a task's head has a prefix.
        prefix_(is_stored(std::string("bert.") + word_table) ? "bert." : "") {}

  encoder_weights load() {
    const std::size_t width = config_.width;
    const std::size_t inner = config_.feed_forward_width;
    encoder_weights weights{.bytes = fitting_bytes()};
    const held_tensor words = take(word_table, {config_.vocabulary, width});
    weights.words = device_.load_matrix({&words.view, 1});
    weights.positions = positions();
    weights.embedding_norm = norm("embeddings.");
    for (std::uint32_t index = 0; index < config_.layers; ++index) {
      const std::string at = fmt::format("encoder.layer.{}.", index);
      const std::string self = at + "attention.self.";
      weights.layers.push_back({dense({self + "query", self + "key", self + "value"}, width, width),
                                dense({at + "attention.output.dense"}, width, width),
                                norm(at + "attention.output."),
                                dense({at + "intermediate.dense"}, inner, width),
                                dense({at + "output.dense"}, width, inner), norm(at + "output.")});
    }
    refuse_unused_tensors();
    return weights;
  }

private:
  [[nodiscard]] bool is_stored(const std::string& name) const {
    return std::ranges::binary_search(stored_, name);
  }

  /// Leaves out the biases and norms, which are about a thousandth.
  [[nodiscard]] std::uint64_t fitting_bytes() const {
    const double width = config_.width;
    const double rows =
        config_.vocabulary + config_.layers * (4 * width + 2.0 * config_.feed_forward_width);
    const auto each = static_cast<double>(device_.weight_bytes(
        source_.type_of({prefix_ + word_table, {config_.vocabulary, config_.width}})));
    const auto bytes = static_cast<std::uint64_t>(
        std::min(width * (rows * each + 4.0 * config_.positions), 0x1p63));
    if (const std::uint64_t free = device_.free_memory(); bytes > free)
      throw std::runtime_error(fmt::format("the weights need {}, and {} has {} free",
                                           format_size(bytes), device_.name(), format_size(free)));
    return bytes;
  }

  held_tensor take(const std::string& name, std::vector<std::size_t> shape) {
    if (stop_.stop_requested())
      throw std::runtime_error("loading was stopped");
    used_.insert(prefix_ + name);
    return source_.read({prefix_ + name, std::move(shape)});
  }

  std::vector<float> floats(const std::string& name, std::vector<std::size_t> shape) {
    return gpu::to_floats(take(name, std::move(shape)).view);
  }

  std::unique_ptr<gpu::buffer> positions() {
    const std::size_t width = config_.width;
    std::vector values =
        floats("embeddings.position_embeddings.weight", {config_.positions, width});
    const std::vector types =
        floats("embeddings.token_type_embeddings.weight", {config_.token_types, width});
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] += types[i % width];
    auto table = device_.allocate_buffer(config_.positions, width, gpu::buffer_use::general);
    device_.write(*table, 0, values);
    return table;
  }

  encoder_weights::dense dense(const std::vector<std::string>& parts, std::size_t outputs,
                               std::size_t inputs) {
    std::vector<held_tensor> tensors;
    std::vector<gpu::host_tensor> views;
    std::vector<float> bias;
    for (const std::string& part : parts) {
      views.push_back(tensors.emplace_back(take(part + ".weight", {outputs, inputs})).view);
      std::ranges::copy(floats(part + ".bias", {outputs}), std::back_inserter(bias));
    }
    return {device_.load_matrix(views), device_.load_parameter(bias)};
  }

  encoder_weights::norm norm(const std::string& within) {
    const std::string at = within + "LayerNorm.";
    const bool older = is_stored(prefix_ + at + "gamma");
    return {device_.load_parameter(floats(at + (older ? "gamma" : "weight"), {config_.width})),
            device_.load_parameter(floats(at + (older ? "beta" : "bias"), {config_.width}))};
  }

  /// A tensor that nothing reads is arithmetic that would silently be left out.
  void refuse_unused_tensors() const {
    for (const std::string& name : stored_)
      if (name.starts_with(prefix_ + "encoder.") && !used_.contains(name))
        throw std::runtime_error(
            fmt::format("the weights hold {}, which this architecture does not use", name));
  }

  gpu::backend& device_;
  const encoder_config& config_;
  const checkpoint& source_;
  const std::stop_token& stop_;
  std::vector<std::string> stored_;
  std::string prefix_;
  std::set<std::string> used_;
};

} // namespace

encoder_weights load_encoder_weights(gpu::backend& device, const encoder_config& config,
                                     const checkpoint& source, const std::stop_token& stop) {
  return weight_loader(device, config, source, stop).load();
}

} // namespace troupe
