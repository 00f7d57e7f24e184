#include "model/encoder/encoder_config.hpp"

#include "base/files.hpp"
#include "model/hub/hub.hpp"
#include "text/model_card.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::uint32_t max_layers = 4096;
constexpr std::uint32_t max_positions = 1 << 16;

/// Refuses a setting. With no `supported`, the key should be absent or have its usual value.
[[noreturn]] void refuse(const json_fields& file, std::string_view key,
                         std::string_view supported = {}) {
  file.refuse(
      key,
      fmt::format("is not supported{}{}. Another engine can serve this model behind --upstream",
                  supported.empty() ? "" : "; ", supported));
}

encoder_config read_bert(const json_fields& file) {
  if (file.text("hidden_act", "gelu") != "gelu")
    refuse(file, "hidden_act", "gelu is");
  if (file.text("position_embedding_type", "absolute") != "absolute")
    refuse(file, "position_embedding_type", "absolute is");
  for (const char* key : {"is_decoder", "add_cross_attention"})
    if (file.flag(key, false))
      refuse(file, key);
  if (file.find("quantization_config") != nullptr)
    refuse(file, "quantization_config", "the weights must not be quantised");
  if (file.object("auto_map").find("AutoModel") != nullptr)
    refuse(file, "auto_map", "it names the model's own Python code");

  encoder_config config{.vocabulary = file.count("vocab_size"),
                        .width = file.count("hidden_size"),
                        .feed_forward_width = file.count("intermediate_size"),
                        .layers = file.count("num_hidden_layers"),
                        .heads = file.count("num_attention_heads"),
                        .token_types = file.count("type_vocab_size", 2),
                        .positions = file.count("max_position_embeddings", 512),
                        .norm_epsilon = static_cast<float>(file.real("layer_norm_eps", 1e-12))};
  if (config.layers > max_layers)
    file.refuse("num_hidden_layers", "is too large");
  if (config.positions > max_positions)
    file.refuse("max_position_embeddings", "is too large");
  if (config.width % config.heads != 0)
    file.refuse("num_attention_heads", "must divide hidden_size");
  if (config.norm_epsilon <= 0)
    file.refuse("layer_norm_eps", "must be above 0");
  return config;
}

/// Reads the pooling mode: older files have a flag for each, and newer ones a name or a list.
gpu::pooling read_pooling(const json_fields& file) {
  if (const json::value* given = file.find("pooling_mode")) {
    const json::array* list = given->if_array();
    const json::value& mode = list != nullptr && list->size() == 1 ? list->front() : *given;
    if (mode != "mean" && mode != "cls")
      refuse(file, "pooling_mode", "either mean or cls is");
    return mode == "cls" ? gpu::pooling::first : gpu::pooling::mean;
  }
  const bool first = file.flag("pooling_mode_cls_token", false);
  const std::string_view chosen = first ? "pooling_mode_cls_token" : "pooling_mode_mean_tokens";
  for (const auto& entry : file.values())
    if (const std::string_view key = entry.key();
        key.starts_with("pooling_mode_") && key != chosen && file.flag(key, false))
      refuse(file, key, "either mean or CLS pooling is, alone");
  return first ? gpu::pooling::first : gpu::pooling::mean;
}

void read_modules(model_source& source, encoder_config& config) {
  const std::filesystem::path path = source.fetch("modules.json");
  const json::value listed = read_json_file(path);
  if (!listed.is_array() || !std::ranges::all_of(listed.get_array(), &json::value::is_object))
    throw std::runtime_error(path.string() + " must hold a list of objects");
  constexpr std::array<std::string_view, 3> order{".Transformer", ".Pooling", ".Normalize"};
  const json::array& modules = listed.get_array();
  for (std::size_t index = 0; index < modules.size(); ++index) {
    const auto entry = json_fields::of_file(path.string(), modules[index]);
    const std::string_view type = entry.required_text("type");
    if (index >= order.size() || !type.starts_with("sentence_transformers.") ||
        !type.ends_with(order[index]))
      refuse(entry, "type", "Transformer, Pooling and Normalize are, in that order");
    if (index == 0 && !entry.text("path", "").empty())
      refuse(entry, "path", "the transformer's files must lie beside modules.json");
    if (index == 1) {
      const auto file = json_fields::read(
          source.fetch(std::string(entry.required_text("path")) + "/config.json"));
      config.pooling = read_pooling(file);
      config.include_prompt = file.flag("include_prompt", true);
    }
  }
  if (modules.size() < 2)
    throw std::runtime_error(path.string() + " lists no Pooling, so the model makes no embeddings. "
                                             "Another engine can serve it behind --upstream");
  config.unit_length = modules.size() == order.size();
}

/// Refuses a classifier, whose vectors would come from a model trained for something else.
void refuse_other_tasks(const json_fields& file) {
  const json::value* listed = file.find("architectures");
  if (listed == nullptr)
    return;
  for (const char* bare : {"BertModel", "BertForMaskedLM", "BertForPreTraining"})
    if (*listed == json::value(json::array{bare}))
      return;
  refuse(file, "architectures", "BertModel is");
}

/// Refuses what sentence_bert_config.json may change about how a text becomes token vectors.
void refuse_other_processing(const json_fields& file) {
  for (const auto& [key, usual] : {std::pair{"transformer_task", "feature-extraction"},
                                   {"module_output_name", "token_embeddings"}})
    if (file.text(key, usual) != usual)
      refuse(file, key, fmt::format("{} is", usual));
  if (file.find("tokenizer_name_or_path") != nullptr)
    refuse(file, "tokenizer_name_or_path");
  if (file.object("modality_config").find("message") != nullptr)
    refuse(file, "modality_config", "plain text is");
  for (const char* key :
       {"processing_kwargs", "processor_kwargs", "tokenizer_args", "config_kwargs", "config_args"})
    if (const json_fields given = file.object(key);
        given.values().size() > given.values().count("trust_remote_code"))
      refuse(file, key);
}

/// Reads config_sentence_transformers.json.
embedding_usage read_usage(const json_fields& file, const encoder_config& config) {
  if (file.text("model_type", "SentenceTransformer") != "SentenceTransformer")
    refuse(file, "model_type", "SentenceTransformer is");
  embedding_usage usage{.include_prompt = config.include_prompt,
                        .unit_length = config.unit_length,
                        .truncate_dim = std::min(file.count("truncate_dim", 0), config.width)};
  const json_fields prompts = file.object("prompts");
  for (const auto& entry : prompts.values())
    usage.prompts[entry.key()] = prompts.text(entry.key(), "");
  const std::string name = file.text("default_prompt_name", "");
  if (const auto found = usage.prompts.find(name); found != usage.prompts.end())
    usage.default_prompt = found->second;
  else if (!name.empty() && name != "query" && name != "document") // These two default to no text.
    file.refuse("default_prompt_name", "is not one of its prompts");
  return usage;
}

} // namespace

bool is_encoder(const json_fields& config_file) {
  return config_file.required_text("model_type") == "bert";
}

encoder_config read_encoder(model_source& source, const json_fields& config_file,
                            const json_fields& tokenizer_config, card_text& card) {
  encoder_config config = read_bert(config_file);
  json_fields sentences = json_fields::of_file("");
  json_fields usage = sentences;
  if (source.has("modules.json")) {
    read_modules(source, config);
    sentences = source.read_if_present("sentence_bert_config.json");
    usage = source.read_if_present("config_sentence_transformers.json");
  } else {
    refuse_other_tasks(config_file);
    spdlog::info("the model has no modules.json, so its vectors are the mean of its tokens', as "
                 "sentence-transformers would make them");
  }
  refuse_other_processing(sentences);
  if (tokenizer_config.text("truncation_side", "right") != "right")
    refuse(tokenizer_config, "truncation_side", "right is");
  card.embedding = read_usage(usage, config);
  config.lowers_case = sentences.flag("do_lower_case", false);
  // A tokenizer with no limit gives it as 1e30.
  const double tokenizer_limit = std::clamp<double>(
      tokenizer_config.real("model_max_length", max_positions), 1, max_positions);
  config.context =
      std::min(config.positions,
               sentences.count("max_seq_length", static_cast<std::uint32_t>(tokenizer_limit)));
  return config;
}

} // namespace troupe
