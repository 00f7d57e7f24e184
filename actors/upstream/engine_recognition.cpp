#include "actors/upstream/engine_recognition.hpp"

#include "api/relay/engine_json.hpp"
#include "base/sha256.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

namespace troupe {
namespace {

namespace json = boost::json;
using engine_json::text_of;

engine_kind kind_of(const json::value& entry) {
  const std::string_view owner = text_of(entry, "owned_by");
  return owner == "llamacpp" ? engine_kind::llama_server
         : owner == "vllm"   ? engine_kind::vllm
         : owner == "sglang" ? engine_kind::sglang
                             : engine_kind::other;
}

/// Two fine-tunes of one model have the same sizes, so the file's name counts too. Its folder and
/// the context differ from machine to machine.
json::array llama_server_facts(const json::value& entry, const json::value& props) {
  const std::string_view path = text_of(props, "model_path");
  json::array facts;
  facts.emplace_back(path.substr(path.find_last_of("/\\") + 1));
  facts.push_back(member_of(props, "chat_template"));
  for (const char* key : {"n_params", "size", "n_vocab", "n_embd", "n_ctx_train"})
    facts.push_back(member_of(member_of(entry, "meta"), key));
  return facts;
}

/// The first fact says where the weights are from. An adapter has a `parent`, and its own `root`.
json::array facts_of(const json::value& entry, const json::value& details) {
  const engine_kind kind = kind_of(entry);
  if (kind == engine_kind::llama_server)
    return llama_server_facts(entry, details);
  json::array facts;
  if (kind == engine_kind::sglang) { // Its `root` is only the alias.
    facts.emplace_back(text_of(details, "model_path"));
    facts.push_back(member_of(details, "weight_version"));
  }
  if (kind == engine_kind::vllm || !text_of(entry, "parent").empty()) {
    facts.emplace_back(text_of(entry, "root"));
    facts.push_back(member_of(entry, "parent"));
  }
  return facts;
}

} // namespace

std::string_view details_path(const json::value& entry) {
  const engine_kind kind = kind_of(entry);
  // A llama-server that routes to several models has no `meta`.
  if (kind == engine_kind::llama_server && member_of(entry, "meta").is_object())
    return "/props";
  return kind == engine_kind::sglang ? "/model_info" : "";
}

engine_identity identity_of(const json::value& entry, const json::value& details) {
  const engine_kind kind = kind_of(entry);
  if (kind == engine_kind::other)
    return {};
  const json::array facts = facts_of(entry, details);
  if (facts.front() == "")
    return {kind};
  return {kind, fmt::format("{:016x}", sha256_prefix(serialize(facts)))};
}

} // namespace troupe
