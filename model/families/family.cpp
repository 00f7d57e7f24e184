#include "model/decoder/decoder_config.hpp"

#include "base/json_fields.hpp"

#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace troupe {
namespace {

constexpr std::string_view not_implemented = "is not supported. Another engine, such as vLLM or "
                                             "llama-server, can serve this model behind --upstream";
constexpr std::uint32_t max_layers = 4096;
constexpr std::uint32_t max_head_size = 4096;

/// What `transformers` assumes of each family where config.json is silent; 0 for "derived".
struct family {
  std::string_view model_type;
  std::string_view architecture;
  std::uint32_t context;
  std::uint32_t kv_heads;
  std::uint32_t head_size;
};

constexpr std::array<family, 4> families{{{"llama", "LlamaForCausalLM", 2048, 0, 0},
                                          {"mistral", "MistralForCausalLM", 131072, 8, 0},
                                          {"qwen2", "Qwen2ForCausalLM", 32768, 32, 0},
                                          {"qwen3", "Qwen3ForCausalLM", 32768, 32, 128}}};

/// What sets a model apart from the dense text models that are supported; empty if nothing known.
std::string_view kind_of(const json_fields& file) {
  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return file.find(key) != nullptr; });
  };
  if (has_any({"vision_config", "audio_config", "text_config", "thinker_config", "img_processor"}))
    return "a multimodal model";
  if (has_any({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"}))
    return "a mixture-of-experts model";
  return file.flag("is_encoder_decoder", false) ? "an encoder-decoder model" : "";
}

const family& read_family(const json_fields& file) {
  const auto* found =
      std::ranges::find(families, file.required_text("model_type"), &family::model_type);
  if (found == families.end()) {
    const std::string_view kind = kind_of(file);
    file.refuse(
        "model_type",
        fmt::format(
            "is {}not supported; the dense text models llama, mistral, qwen2 and qwen3 are, "
            "and bert for embeddings. Another engine, such as vLLM or llama-server, can serve this "
            "model behind --upstream",
            kind.empty() ? "" : fmt::format("{}, which is ", kind)));
  }
  const auto* listed = file.find("architectures");
  if (listed != nullptr && *listed != boost::json::value(boost::json::array{found->architecture}))
    file.refuse("architectures", "is not supported; " + std::string(found->architecture) +
                                     " is. Another engine can serve this model behind --upstream");
  return *found;
}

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
  for (const json_fields* place : {&file, &rope})
    if (place->real("partial_rotary_factor", 1) != 1)
      place->refuse("partial_rotary_factor", not_implemented);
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

std::vector<std::uint32_t> read_windows(const json_fields& file, std::string_view model_type,
                                        std::uint32_t layers) {
  const bool qwen = model_type.starts_with("qwen");
  const bool enabled = qwen ? file.flag("use_sliding_window", false) : model_type == "mistral";
  // An absent key takes the family's default, where null turns the window off.
  const std::uint32_t window =
      enabled ? file.count("sliding_window", file.values().contains("sliding_window") ? 0 : 4096)
              : 0;
  std::vector<std::uint32_t> windows(layers, window);
  if (const auto* types = file.find("layer_types")) {
    if (!types->is_array() || types->get_array().size() != layers)
      file.refuse("layer_types", "must list every layer");
    for (std::size_t layer = 0; layer < layers; ++layer)
      if (types->at(layer) == "full_attention")
        windows[layer] = 0;
      else if (types->at(layer) != "sliding_attention")
        file.refuse("layer_types", not_implemented);
  } else if (qwen) {
    const double full_layers = std::clamp<double>(file.real("max_window_layers", 28), 0, layers);
    std::fill_n(windows.begin(), static_cast<std::size_t>(full_layers), 0);
  }
  return windows;
}

} // namespace

decoder_config read_decoder_config(const json_fields& file) {
  const family& kind = read_family(file);
  refuse_other_arithmetic(file);

  decoder_config config;
  config.vocabulary = file.count("vocab_size");
  config.width = file.count("hidden_size");
  config.feed_forward_width = file.count("intermediate_size");
  config.layers = file.count("num_hidden_layers");
  if (config.layers > max_layers)
    file.refuse("num_hidden_layers", "is too large");
  config.query_heads = file.count("num_attention_heads");
  const bool family_kv_heads = kind.kv_heads != 0 && !file.values().contains("num_key_value_heads");
  config.kv_heads =
      file.count("num_key_value_heads", family_kv_heads ? kind.kv_heads : config.query_heads);
  if (config.query_heads % config.kv_heads != 0)
    file.refuse("num_key_value_heads", "must divide num_attention_heads");
  config.head_size = file.count(
      "head_dim", kind.head_size != 0 ? kind.head_size : config.width / config.query_heads);
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > max_head_size)
    file.refuse(file.find("head_dim") != nullptr ? "head_dim" : "hidden_size",
                "must give each head an even size");
  config.context = file.count("max_position_embeddings", kind.context);
  config.norm_epsilon = static_cast<float>(positive(file, "rms_norm_eps", 1e-6));
  config.tied_embeddings = file.flag("tie_word_embeddings", false);
  const bool qwen2 = kind.model_type == "qwen2";
  config.output_bias = !qwen2 && file.flag("attention_bias", false);
  config.qkv_bias = qwen2 || config.output_bias;
  config.head_norms = kind.model_type == "qwen3";
  config.windows = read_windows(file, kind.model_type, config.layers);
  config.rotary_frequencies = read_rotary_frequencies(file, config.head_size);
  return config;
}

} // namespace troupe
