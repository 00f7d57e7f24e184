#include "model/formats/gguf/gguf_card.hpp"

#include "base/utf8.hpp"
#include "model/formats/card_files.hpp"
#include "model/formats/gguf/gguf_tokenizer.hpp"
#include "model/formats/gguf/template_bos.hpp"

#include <boost/json/value_from.hpp>
#include <fmt/core.h>

namespace troupe {
namespace {

namespace json = boost::json;

/// The generation_config.json that the sampling defaults came from.
json_fields generation_config_of(const gguf_metadata& metadata) {
  const std::string prefix = "general.sampling.";
  for (const char* name : {"mirostat", "xtc_probability"})
    if (const std::string key = prefix + name; metadata.real(key, 0) != 0)
      metadata.refuse(key, "is not supported, and replies would differ without it. To serve the "
                           "model anyway, set it to 0 in a copy of the file (gguf-set-metadata)");
  json::object file{
      {"suppress_tokens", json::value_from(metadata.integers("tokenizer.ggml.suppress_tokens"))}};
  for (const auto& [key, name] : {std::pair{"temp", "temperature"},
                                  {"top_k", "top_k"},
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"penalty_repeat", "repetition_penalty"}})
    if (metadata.has(prefix + key))
      file[name] = metadata.real(prefix + key);
  if (metadata.real(prefix + "penalty_last_n", -1) == 0)
    file.erase("repetition_penalty");
  return json_fields::of_file(metadata.origin() + ": general.sampling", std::move(file));
}

std::string read_template(const gguf_metadata& metadata, const char* key) {
  return to_valid_utf8(without_bom(metadata.text(key, "")));
}

} // namespace

model_card read_gguf_card(const gguf_metadata& metadata, card_text text) {
  gguf_tokenizer tokens = read_gguf_tokenizer(metadata);
  text.tokenizer_json = std::move(tokens.json);
  text.named_tokens = std::move(tokens.named_tokens);
  text.stop_tokens = std::move(tokens.stop_tokens);
  read_generation_config(generation_config_of(metadata), text);
  text.template_text = read_template(metadata, "tokenizer.chat_template");
  text.tool_template_text = read_template(metadata, "tokenizer.chat_template.tool_use");
  // Some files only name a template that is built into llama.cpp, as in "mistral-v7". Rendered,
  // that name would be the prompt of every chat.
  const std::string built_in = text.template_text.find('{') == std::string::npos
                                   ? std::exchange(text.template_text, "")
                                   : "";
  model_card card(std::move(text));
  if (!built_in.empty())
    card.chat_problem =
        fmt::format("its file has only the name {}, so {}",
                    to_valid_utf8(json_excerpt(json::string(built_in))), card.chat_problem);
  begin_chats_with_bos(card);
  return card;
}

} // namespace troupe
