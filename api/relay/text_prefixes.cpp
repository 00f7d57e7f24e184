#include "api/relay/text_prefixes.hpp"

#include "api/relay/relayed_json.hpp"
#include "base/sha256.hpp"
#include "messages/prefixes.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

namespace troupe {
namespace {

namespace json = boost::json;

/// The rest of a longer prompt is left out, since that is mostly images.
constexpr std::size_t max_text_bytes = 1 << 20;

constexpr std::array<std::string_view, 4> prompted_routes{"/v1/chat/completions", "/v1/completions",
                                                          "/v1/messages", "/v1/responses"};

/// From one turn to the next, clients move their `cache_control` and wrap text in typed parts.
/// Neither changes the prompt.
void add_text(const json::value& value, std::string& text) {
  const auto add = [&text](std::string_view more) {
    text += more.substr(0, max_text_bytes - text.size());
  };
  if (const json::string* words = value.if_string()) {
    add(*words);
  } else if (const std::int64_t* token = value.if_int64()) {
    add(std::to_string(*token));
  } else if (const json::array* list = value.if_array()) {
    for (const json::value& element : *list)
      add_text(element, text);
  } else if (const json::object* object = value.if_object()) {
    for (const json::key_value_pair& member : *object)
      if (member.key() != "cache_control" && member.key() != "type")
        add_text(member.value(), text);
  }
}

} // namespace

std::vector<std::uint64_t> text_prefixes(std::string_view path, const json_fields& body) {
  if (std::ranges::count(prompted_routes, path) == 0)
    return {};
  std::string text;
  for (const char* key : {"system", "instructions", "tools", "messages", "input", "prompt"})
    if (const json::value* part = body.find(key))
      add_text(*part, text);
  static_assert(sizeof(token_id) == guessed_token_bytes);
  std::vector<token_id> guessed(text.size() / guessed_token_bytes);
  if (!guessed.empty())
    std::memcpy(guessed.data(), text.data(), guessed.size() * guessed_token_bytes);
  const json::value* salt = body.find("cache_salt");
  return prefix_hashes(
      guessed, salt != nullptr && salt->is_string() ? sha256_prefix(salt->get_string()) : 0);
}

} // namespace troupe
