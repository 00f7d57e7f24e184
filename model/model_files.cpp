#include "model/model_files.hpp"

#include "base/files.hpp"
#include "model/checkpoint/shards.hpp"
#include "model/hub/hub.hpp"
#include "model/json_settings.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

namespace troupe {
namespace {

namespace json = boost::json;

json_settings read_if_present(model_source& source, const std::string& file) {
  return source.has(file) ? json_settings::read(source.fetch(file)) : json_settings({}, file);
}

/// Stands in beside random weights: one token for each byte.
std::string byte_tokenizer_json() {
  json::object vocabulary;
  for (int byte = 0; byte < 256; ++byte)
    vocabulary[fmt::format("<0x{:02X}>", byte)] = byte;
  return fmt::format(R"({{"model": {{"type": "BPE", "byte_fallback": true, "merges": [],
                        "vocab": {}}}, "decoder": {{"type": "ByteFallback"}}}})",
                     serialize(vocabulary));
}

std::map<std::string, std::string> read_named_tokens(model_source& source,
                                                     const json_settings& tokenizer_config) {
  const json_settings older = tokenizer_config.find("eos_token") != nullptr
                                  ? json_settings({}, "")
                                  : read_if_present(source, "special_tokens_map.json");
  std::map<std::string, std::string> named;
  for (const json_settings* file : {&older, &tokenizer_config})
    for (const char* key : {"bos_token", "eos_token", "unk_token", "pad_token"})
      if (const auto* token = file->find(key))
        named[key] = token->is_object() ? file->section(key).text("content") : file->text(key);
  return named;
}

/// Empty if the model has none.
std::string read_template(model_source& source, const json_settings& tokenizer_config) {
  if (source.has("chat_template.jinja")) {
    std::string text = read_file(source.fetch("chat_template.jinja"));
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
  }
  const auto* found = tokenizer_config.find("chat_template");
  if (found == nullptr || !found->is_array())
    return tokenizer_config.text("chat_template", "");
  for (const json::value& entry : found->get_array())
    if (entry.is_object())
      if (const json_settings named(entry.get_object(), "tokenizer_config.json, chat_template");
          named.text("name") == "default")
        return named.text("template");
  return "";
}

void add_stop_tokens(model_card& card, const json_settings& file) {
  const auto* ids = file.find("eos_token_id");
  if (ids == nullptr)
    return;
  for (const json::value& id : ids->is_array() ? ids->get_array() : json::array{*ids}) {
    if (!id.is_int64())
      file.refuse("eos_token_id", "must be a token id or a list of them");
    if (id.get_int64() >= 0 && id.get_int64() < card.vocabulary)
      card.stop_tokens.push_back(static_cast<token_id>(id.get_int64()));
  }
}

sampling_options read_sampling_defaults(const json_settings& file) {
  const auto within = [&](const char* key, double fallback, double low, double high) {
    const double value = file.number(key, fallback);
    if (value < low || value > high)
      file.refuse(key, fmt::format("must be from {} to {}", low, high));
    return static_cast<float>(value);
  };
  for (const char* key : {"num_beams", "no_repeat_ngram_size", "suppress_tokens", "bad_words_ids",
                          "min_new_tokens", "typical_p", "sequence_bias", "forced_eos_token_id"})
    if (const auto* value = file.find(key);
        value != nullptr && *value != 0 && *value != 1 && *value != 1.0 && *value != json::array())
      spdlog::warn("generation_config.json sets {}, which is not applied", key);
  sampling_options defaults;
  defaults.temperature = file.flag("do_sample", true) ? within("temperature", 1, 0, 100) : 0;
  defaults.top_k = static_cast<std::uint32_t>(std::max(0.0F, within("top_k", 0, -1, 1e9)));
  defaults.top_p = within("top_p", 1, 0, 1);
  defaults.min_p = within("min_p", 0, 0, 1);
  defaults.repetition_penalty = within("repetition_penalty", 1, 0.01, 100);
  return defaults;
}

constexpr const char* single_file = "model.safetensors";

/// Empty if the weights are one file.
shard_index read_shard_index(model_source& source) {
  const std::string file = "model.safetensors.index.json";
  if (source.has(single_file))
    return {};
  if (!source.has(file))
    throw std::runtime_error(fmt::format(
        "it has neither {} nor {}; weights in other formats are not supported", single_file, file));
  const json_settings shard_of = json_settings::read(source.fetch(file)).section("weight_map");
  shard_index index;
  for (const auto& entry : shard_of.values())
    index.emplace(entry.key(), shard_of.text(entry.key()));
  if (index.empty())
    throw std::runtime_error(file + " lists no tensors");
  return index;
}

gpu::element_type declared_type(const json_settings& config_file) {
  const std::string name = config_file.text("dtype", config_file.text("torch_dtype", ""));
  return name == "float32"   ? gpu::element_type::f32
         : name == "float16" ? gpu::element_type::f16
                             : gpu::element_type::bf16;
}

/// By their weights, which is what a step's time mostly goes by.
float head_layers_of(const decoder_config& config) {
  const double per_input = 2.0 * (config.query_heads + config.kv_heads) * config.head_size +
                           3.0 * config.feed_forward_width;
  return static_cast<float>(config.vocabulary / per_input);
}

std::string read_tokenizer(model_source& source, bool random_weights) {
  return random_weights && !source.has("tokenizer.json")
             ? byte_tokenizer_json()
             : read_file(source.fetch("tokenizer.json"));
}

// These two fill in the model's configuration, and add what decides its output to `content`.

model_card describe_decoder(model_source& source, const json_settings& config_file,
                            bool random_weights, model_files& model, json::array& content) {
  model.config = read_decoder_config(config_file);
  const json_settings tokenizer_config = read_if_present(source, "tokenizer_config.json");
  const json_settings generation = read_if_present(source, "generation_config.json");
  model_card card(card_text{.vocabulary = model.config.vocabulary,
                            .layers = model.config.layers,
                            .tokenizer_json = read_tokenizer(source, random_weights),
                            .template_text = read_template(source, tokenizer_config),
                            .named_tokens = read_named_tokens(source, tokenizer_config),
                            .sampling_defaults = read_sampling_defaults(generation)});
  card.head_layers = head_layers_of(model.config);
  add_stop_tokens(card, config_file);
  add_stop_tokens(card, generation);
  if (const auto named = card.named_tokens.find("eos_token"); named != card.named_tokens.end())
    if (const auto id = card.tokens.find(named->second))
      card.stop_tokens.push_back(*id);
  content = {config_file.values(), generation.values(), tokenizer_config.values(),
             sha256_hex(card.tokenizer_json), sha256_hex(card.template_text)};
  return card;
}

model_card describe_encoder(model_source& source, const json_settings& config_file,
                            bool random_weights, model_files& model, json::array& content) {
  auto [config, tokenizer_json] =
      read_encoder(source, config_file, read_if_present(source, "tokenizer_config.json"),
                   read_tokenizer(source, random_weights));
  model.encoder = config;
  content = {config_file.values(), sha256_hex(tokenizer_json), config.context,
             config.pooling == gpu::pooling::mean, config.unit_length};
  return model_card(card_text{.vocabulary = config.vocabulary,
                              .layers = config.layers,
                              .tokenizer_json = std::move(tokenizer_json),
                              .embedding_width = config.width});
}

/// With `keeper`, which is the source, shards are left to be fetched later.
model_files read_files(model_source& source, bool random_weights,
                       const std::shared_ptr<model_source>& keeper) {
  const json_settings config_file = json_settings::read(source.fetch("config.json"));
  model_files model;
  json::array content;
  model_card card = (is_encoder(config_file) ? describe_encoder : describe_decoder)(
      source, config_file, random_weights, model, content);
  if (random_weights) {
    model.weights = make_random_checkpoint();
  } else {
    const shard_index index = read_shard_index(source);
    std::set<std::string> names;
    for (const auto& [tensor, file] : index)
      names.insert(file);
    if (index.empty())
      names.insert(single_file);
    if (keeper && !index.empty()) {
      model.weights = open_shards_on_demand(index, std::bind_front(&model_source::fetch, keeper));
      model.outline = outline_shards(index, declared_type(config_file));
    } else {
      std::vector<std::filesystem::path> files(names.size());
      std::ranges::transform(names, files.begin(),
                             [&](const auto& name) { return source.fetch(name); });
      model.weights = open_safetensors(files);
    }
    for (const std::string& name : names)
      content.emplace_back(source.sha256(name));
  }
  card.fingerprint = sha256_hex(serialize(content));
  model.card = std::make_shared<const model_card>(std::move(card));
  return model;
}

} // namespace

model_files read_model(model_source& source, bool random_weights) {
  return read_files(source, random_weights, nullptr);
}

model_files read_model_on_demand(const std::shared_ptr<model_source>& source) {
  return read_files(*source, false, source);
}

} // namespace troupe
