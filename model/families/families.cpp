#include "model/families/family.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

namespace troupe::families {
namespace {

constexpr std::array table{&llama, &mistral, &qwen2, &qwen3};

std::string list_families() {
  std::string names(table.front()->model_type);
  for (const family* each : std::span(table).subspan(1))
    names.append(each == table.back() ? " and " : ", ").append(each->model_type);
  return names;
}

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

} // namespace

const family* find_family(std::string_view model_type) {
  const auto* found = std::ranges::find(table, model_type, &family::model_type);
  return found != table.end() ? *found : nullptr;
}

decoder_config read_decoder_config(const json_fields& file) {
  const family* found = find_family(file.required_text("model_type"));
  if (found == nullptr) {
    const std::string_view kind = kind_of(file);
    file.refuse("model_type",
                fmt::format("is {}not supported; the dense text models {} are, and bert for "
                            "embeddings. Another engine, such as vLLM or llama-server, can serve "
                            "this model behind --upstream",
                            kind.empty() ? "" : fmt::format("{}, which is ", kind),
                            list_families()));
  }
  const auto* listed = file.find("architectures");
  if (listed != nullptr && *listed != boost::json::value(boost::json::array{found->architecture}))
    file.refuse("architectures", "is not supported; " + std::string(found->architecture) +
                                     " is. Another engine can serve this model behind --upstream");
  return found->read(file);
}

} // namespace troupe::families
