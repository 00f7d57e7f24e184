#include "model/families/family.hpp"

#include <cmath>
#include <numbers>

namespace troupe::families {
namespace {

constexpr std::string_view not_implemented = "is not supported. Another engine, such as vLLM or "
                                             "llama-server, can serve this model behind --upstream";
constexpr std::uint32_t max_layers = 4096;
constexpr std::uint32_t max_head_size = 4096;

void refuse_other_arithmetic(const json_fields& file) {
  if (const auto activation = file.text("hidden_act", "silu");
      activation != "silu" && activation != "swish")
    file.refuse("hidden_act", not_implemented);
  for (const char* key : {"quantization_config", "quantization"})
    if (file.find(key) != nullptr)
      file.refuse(key,
                  "says that the weights are already quantised, which is not supported. Name the "
                  "original model, with --quantize int8 to halve its size; or serve this one with "
                  "another engine behind --upstream");
  for (const char* key : {"dual_chunk_attention_config", "attn_logit_softcapping",
                          "final_logit_softcapping", "clip_qkv"})
    if (file.find(key) != nullptr)
      file.refuse(key, not_implemented);
  for (const char* key : {"mlp_bias", "rope_interleaved", "use_bidirectional_attention"})
    if (file.flag(key, false))
      file.refuse(key, not_implemented);
  if (!file.flag("is_causal", true))
    file.refuse("is_causal", not_implemented);
  if (file.object("auto_map").find("AutoModelForCausalLM") != nullptr)
    file.refuse("auto_map", "names the model's own Python code, which is not supported. Another "
                            "engine, such as vLLM, can serve this model behind --upstream");
}

double positive(const json_fields& file, std::string_view key,
                std::optional<double> fallback = {}) {
  const double value = file.real(key, fallback);
  if (value <= 0)
    file.refuse(key, "must be above 0");
  return value;
}

/// Slows the long waves by `factor`, keeps the short ones, and blends those between.
float scale_as_llama3(float frequency, const json_fields& rope) {
  const double factor = positive(rope, "factor");
  const double low = positive(rope, "low_freq_factor");
  const double high = positive(rope, "high_freq_factor");
  const double turns =
      positive(rope, "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

std::vector<float> read_rotary_frequencies(const json_fields& file, std::uint32_t head_size) {
  const json_fields rope =
      file.object(file.find("rope_scaling") != nullptr ? "rope_scaling" : "rope_parameters");
  for (const json_fields* object : {&file, &rope})
    if (object->real("partial_rotary_factor", 1) != 1)
      object->refuse("partial_rotary_factor", not_implemented);
  for (const auto& [key, value] : rope.values())
    if (value.is_structured())
      rope.refuse(key, not_implemented);
  const char* type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type != "default" && type != "linear" && type != "llama3")
    rope.refuse(type_key, "is not supported; default, linear and llama3 are. Another engine can "
                          "serve this model behind --upstream");
  const double theta = positive(
      rope, "rope_theta",
      positive(file.object("rope_parameters"), "rope_theta", positive(file, "rope_theta", 1e4)));

  std::vector<float> frequencies(head_size / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    // In f32, as the models were trained.
    frequencies[i] = 1 / std::pow(static_cast<float>(theta),
                                  static_cast<float>(2 * i) / static_cast<float>(head_size));
    if (type == "linear")
      frequencies[i] /= static_cast<float>(positive(rope, "factor"));
    else if (type == "llama3")
      frequencies[i] = scale_as_llama3(frequencies[i], rope);
  }
  return frequencies;
}

} // namespace

decoder_config read_dense_decoder(const json_fields& file, const defaults& assumed) {
  refuse_other_arithmetic(file);

  decoder_config config;
  config.vocabulary = file.count("vocab_size");
  config.width = file.count("hidden_size");
  config.feed_forward_width = file.count("intermediate_size");
  config.layers = file.count("num_hidden_layers");
  if (config.layers > max_layers)
    file.refuse("num_hidden_layers", "is too large");
  config.query_heads = file.count("num_attention_heads");
  const bool family_kv_heads =
      assumed.kv_heads != 0 && !file.values().contains("num_key_value_heads");
  config.kv_heads =
      file.count("num_key_value_heads", family_kv_heads ? assumed.kv_heads : config.query_heads);
  if (config.query_heads % config.kv_heads != 0)
    file.refuse("num_key_value_heads", "must divide num_attention_heads");
  config.head_size = file.count(
      "head_dim", assumed.head_size != 0 ? assumed.head_size : config.width / config.query_heads);
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > max_head_size)
    file.refuse(file.find("head_dim") != nullptr ? "head_dim" : "hidden_size",
                "must give each head an even size");
  config.context = file.count("max_position_embeddings", assumed.context);
  config.norm_epsilon = static_cast<float>(positive(file, "rms_norm_eps", 1e-6));
  config.tied_embeddings = file.flag("tie_word_embeddings", false);
  config.qkv_bias = config.output_bias = file.flag("attention_bias", false);
  config.rotary_frequencies = read_rotary_frequencies(file, config.head_size);
  config.windows.resize(config.layers);
  if (const auto* types = file.find("layer_types")) {
    if (!types->is_array() || types->get_array().size() != config.layers)
      file.refuse("layer_types", "must list every layer");
    for (const auto& type : types->get_array())
      if (type != "full_attention" && type != "sliding_attention")
        file.refuse("layer_types", not_implemented);
  }
  return config;
}

void read_windows(const json_fields& file, decoder_config& config, double full_layers) {
  // An absent key takes the usual default, where null turns the window off.
  const std::uint32_t window =
      file.count("sliding_window", file.values().contains("sliding_window") ? 0 : 4096);
  const auto* types = file.find("layer_types");
  for (std::uint32_t layer = 0; layer < config.layers; ++layer)
    if (types != nullptr ? types->at(layer) == "sliding_attention" : layer + 1 > full_layers)
      config.windows[layer] = window;
}

} // namespace troupe::families
