#include "model/encoder/encoder_weights.hpp"

#include "model/weight_loader.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

constexpr const char* word_table = "embeddings.word_embeddings.weight";

std::unique_ptr<gpu::buffer> take_positions(weight_loader& loader, gpu::backend& device,
                                            const encoder_config& config, const std::string& at) {
  const std::size_t width = config.width;
  std::vector values =
      loader.floats({{at + "position_embeddings.weight", {config.positions, width}}});
  const std::vector types =
      loader.floats({{at + "token_type_embeddings.weight", {config.token_types, width}}});
  if (values.empty())
    return nullptr;
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] += types[i % width];
  auto table = device.allocate_buffer(config.positions, width, gpu::buffer_use::general);
  device.write(*table, 0, values);
  return table;
}

encoder_weights take_all(weight_loader& loader, gpu::backend& device, const encoder_config& config,
                         const std::string& prefix) {
  const std::size_t width = config.width;
  const std::size_t inner = config.feed_forward_width;
  const auto dense = [&](const std::vector<std::string>& parts, std::size_t outputs,
                         std::size_t inputs) {
    std::vector<tensor_spec> matrices;
    std::vector<tensor_spec> biases;
    for (const std::string& part : parts) {
      matrices.push_back({part + ".weight", {outputs, inputs}});
      biases.push_back({part + ".bias", {outputs}});
    }
    return encoder_weights::dense{loader.matrix(matrices), loader.parameter(biases)};
  };
  const auto norm = [&](const std::string& within) {
    const std::string at = within + "LayerNorm.";
    const bool older = loader.is_stored(at + "gamma");
    return encoder_weights::norm{loader.parameter({{at + (older ? "gamma" : "weight"), {width}}}),
                                 loader.parameter({{at + (older ? "beta" : "bias"), {width}}})};
  };
  encoder_weights weights;
  weights.words = loader.matrix({{prefix + word_table, {config.vocabulary, width}}});
  weights.positions = take_positions(loader, device, config, prefix + "embeddings.");
  weights.embedding_norm = norm(prefix + "embeddings.");
  for (std::uint32_t index = 0; index < config.layers; ++index) {
    const std::string at = fmt::format("{}encoder.layer.{}.", prefix, index);
    const std::string self = at + "attention.self.";
    weights.layers.push_back({dense({self + "query", self + "key", self + "value"}, width, width),
                              dense({at + "attention.output.dense"}, width, width),
                              norm(at + "attention.output."),
                              dense({at + "intermediate.dense"}, inner, width),
                              dense({at + "output.dense"}, width, inner), norm(at + "output.")});
  }
  weights.bytes = loader.bytes();
  return weights;
}

} // namespace

encoder_weights load_encoder_weights(gpu::backend& device, const encoder_config& config,
                                     const checkpoint& source, const std::stop_token& stop) {
  weight_loader loader(device, source, quantization::none, stop);
  // A checkpoint saved along with a task's head has a prefix.
  const std::string prefix = loader.is_stored(std::string("bert.") + word_table) ? "bert." : "";
  take_all(loader, device, config, prefix);
  loader.begin_loading({prefix + "encoder."});
  return take_all(loader, device, config, prefix);
}

} // namespace troupe
