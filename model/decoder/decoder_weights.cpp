#include "model/decoder/decoder_weights.hpp"

#include "base/ensure.hpp"
#include "gpu/tensor_formats.hpp"
#include "model/weight_loader.hpp"

#include <fmt/core.h>

#include <cstring>

namespace troupe {
namespace {

constexpr const char* projection = "lm_head.weight";

/// A checkpoint saved from the bare model has no prefix before its names.
std::string prefix_of(const weight_loader& loader) {
  return loader.is_stored("embed_tokens.weight") ? "" : "model.";
}

std::string layer_prefix(const weight_loader& loader, std::uint32_t layer) {
  return fmt::format("{}layers.{}.", prefix_of(loader), layer);
}

/// Fine-tuning can leave a config.json that still says "tied"; `transformers` then unties too.
bool stores_different_tables(const weight_loader& loader, const decoder_config& config,
                             const checkpoint& source) {
  const std::string embeddings = prefix_of(loader) + "embed_tokens.weight";
  if (!loader.is_stored(embeddings) || !loader.is_stored(projection))
    return false;
  const held_tensor first = source.read({embeddings, {config.vocabulary, config.width}});
  const held_tensor second = source.read({projection, {config.vocabulary, config.width}});
  const std::size_t bytes = format_of(first.view.type).bytes(first.view.rows * first.view.columns);
  return first.view.type != second.view.type ||
         std::memcmp(first.view.data, second.view.data, bytes) != 0;
}

layer_weights take_layer(weight_loader& loader, const decoder_config& config,
                         const std::string& at) {
  const std::size_t width = config.width;
  const std::size_t inner = config.feed_forward_width;
  const std::size_t head = config.head_size;
  const std::size_t queries = config.query_heads * head;
  const std::size_t keys = config.kv_heads * head;
  const std::string attention = at + "self_attn.";
  layer_weights weights;
  weights.attention_norm = loader.parameter({{at + "input_layernorm.weight", {width}}});
  weights.qkv = loader.matrix({{attention + "q_proj.weight", {queries, width}},
                               {attention + "k_proj.weight", {keys, width}},
                               {attention + "v_proj.weight", {keys, width}}});
  if (config.qkv_bias)
    weights.qkv_bias = loader.parameter({{attention + "q_proj.bias", {queries}},
                                         {attention + "k_proj.bias", {keys}},
                                         {attention + "v_proj.bias", {keys}}});
  if (config.head_norms) {
    weights.query_norm = loader.parameter({{attention + "q_norm.weight", {head}}});
    weights.key_norm = loader.parameter({{attention + "k_norm.weight", {head}}});
  }
  weights.output = loader.matrix({{attention + "o_proj.weight", {width, queries}}});
  if (config.output_bias)
    weights.output_bias = loader.parameter({{attention + "o_proj.bias", {width}}});
  weights.feed_forward_norm = loader.parameter({{at + "post_attention_layernorm.weight", {width}}});
  weights.gate_and_up = loader.gated_matrix({at + "mlp.gate_proj.weight", {inner, width}},
                                            {at + "mlp.up_proj.weight", {inner, width}});
  weights.down = loader.matrix({{at + "mlp.down_proj.weight", {width, inner}}});
  return weights;
}

decoder_weights take_all(weight_loader& loader, const decoder_config& config, layer_range range,
                         bool tied) {
  const auto table = [&](const std::string& name) {
    return loader.matrix({{name, {config.vocabulary, config.width}}});
  };
  std::string embeddings = prefix_of(loader) + "embed_tokens.weight";
  // Of two tied tensors, a checkpoint may keep either.
  if (tied && !loader.is_stored(embeddings) && loader.is_stored(projection))
    embeddings = projection;

  decoder_weights weights{range};
  // A tensor is in memory twice while it is packed, so the two large tables go first.
  if (range.begin == 0)
    weights.embeddings = table(embeddings);
  if (range.end == config.layers) {
    weights.final_norm = loader.parameter({{prefix_of(loader) + "norm.weight", {config.width}}});
    if (!tied)
      weights.projection = table(projection);
    else
      weights.projection = range.begin == 0 ? weights.embeddings : table(embeddings);
  }
  for (std::uint32_t index = range.begin; index < range.end; ++index)
    weights.layers.push_back(take_layer(loader, config, layer_prefix(loader, index)));
  return weights;
}

/// What to try when the measured weights do not fit.
std::string advice_for(const gpu::backend& device, const weight_loader& loader) {
  return fmt::format(
      "; try {} or --layers{}",
      std::ranges::any_of(loader.matrix_types(), gpu::is_float) ? "--quantize" : "a smaller format",
      device.name() == "cpu" ? ""
                             : ", or --device auto, which runs the rest on the CPU unless "
                               "--layers, --role or --scheduler is given");
}

} // namespace

decoder_weights load_decoder_weights(gpu::backend& device, const decoder_config& config,
                                     const checkpoint& source, layer_range range,
                                     const std::stop_token& stop, quantization quantize) {
  ensure(layer_range{0, config.layers}.contains(range), "the layers to load exist");
  weight_loader loader(device, source, quantize, stop);
  bool tied = config.tied_embeddings;
  // The last span alone reads only the table that it uses, which may spare it a shard.
  if (tied && range.end == config.layers)
    tied = range.begin == 0 ? !stores_different_tables(loader, config, source)
                            : !loader.is_stored(projection);
  take_all(loader, config, range, tied);
  std::vector<std::string> prefixes{"lm_head.bias", prefix_of(loader) + "norm.bias"};
  for (std::uint32_t index = range.begin; index < range.end; ++index)
    prefixes.push_back(layer_prefix(loader, index));
  loader.begin_loading(prefixes, advice_for(device, loader));
  decoder_weights weights = take_all(loader, config, range, tied);
  weights.types = loader.matrix_types();
  weights.rotary_frequencies = device.load_parameter(config.rotary_frequencies);
  weights.bytes = loader.bytes();
  return weights;
}

std::uint64_t measure_decoder_weights(gpu::backend& device, const decoder_config& config,
                                      const checkpoint& source, layer_range range,
                                      quantization quantize) {
  weight_loader loader(device, source, quantize, {});
  take_all(loader, config, range, config.tied_embeddings);
  return loader.bytes();
}

} // namespace troupe
