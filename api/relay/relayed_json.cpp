#include "api/relay/relayed_json.hpp"

#include "messages/leases.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <algorithm>
#include <charconv>
#include <limits>
#include <ranges>

namespace troupe {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// The place of the closing quote of the string that opens at `at`.
std::size_t string_end(std::string_view json, std::size_t at) {
  for (++at; at < json.size() && json[at] != '"'; ++at)
    if (json[at] == '\\')
      ++at;
  return at;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool spells(std::string_view quoted, std::string_view name) {
  if (quoted.find('\\') == nowhere)
    return quoted.size() == name.size() + 2 && quoted.substr(1, name.size()) == name;
  boost::json::error_code error;
  return boost::json::parse(quoted, error) == boost::json::string_view(name);
}

struct member {
  /// The key as it is written, with its quotes.
  std::string_view key;
  std::string_view value;
};

/// Views of an object's own members, in order; none unless the text is one whole object.
std::vector<member> members(std::string_view json) {
  json = trim(json);
  if (!json.starts_with('{'))
    return {};
  std::vector<member> found;
  std::size_t begin = 1;
  std::size_t colon = nowhere;
  for (std::size_t at = 1, depth = 1; at < json.size(); ++at) {
    const char next = json[at];
    if (next == '"') {
      at = string_end(json, at);
    } else if (next == '{' || next == '[') {
      ++depth;
    } else if (depth > 1) {
      depth -= next == '}' || next == ']' ? 1 : 0;
    } else if (next == ':') {
      colon = at;
    } else if ((next == ',' || next == '}') && colon != nowhere) {
      found.push_back(
          {trim(json.substr(begin, colon - begin)), trim(json.substr(colon + 1, at - colon - 1))});
      if (next == '}')
        return found;
      begin = at + 1;
      colon = nowhere;
    }
  }
  return {};
}

/// The text of a member's value, or empty. Of several with one key, parsers take the last.
std::string_view value_of(const std::vector<member>& object, std::string_view name) {
  for (const member& each : object | std::views::reverse)
    if (spells(each.key, name))
      return each.value;
  return {};
}

std::optional<std::uint32_t> count_of(const std::vector<member>& object, std::string_view name) {
  const std::string_view text = value_of(object, name);
  std::uint32_t count = 0;
  return std::from_chars(text.begin(), text.end(), count).ec == std::errc() ? std::optional(count)
                                                                            : std::nullopt;
}

/// `parts` are views into `json`, in order.
std::string replace(std::string_view json, const std::vector<std::string_view>& parts,
                    std::string_view replacement) {
  std::string made;
  const char* rest = json.begin();
  for (const std::string_view part : parts) {
    made.append(rest, part.begin()).append(replacement);
    rest = part.end();
  }
  made.append(rest, json.end());
  return made;
}

} // namespace

std::string with_model(std::string_view json, std::string_view name) {
  std::vector<std::string_view> names;
  for (const member& outer : members(json)) {
    if (spells(outer.key, "model"))
      names.push_back(outer.value);
    else if (spells(outer.key, "response") || spells(outer.key, "message"))
      if (const auto inner = value_of(members(outer.value), "model"); !inner.empty())
        names.push_back(inner);
  }
  return replace(json, names, boost::json::serialize(boost::json::string_view(name)));
}

std::string_view member_text(std::string_view json, std::string_view name) {
  return value_of(members(json), name);
}

std::string with_member(std::string_view json, std::string_view name, std::string_view value) {
  const std::string_view old = member_text(json, name);
  return old.empty() ? std::string(json) : replace(json, {old}, value);
}

std::string without_member(std::string_view json, std::string_view name) {
  const std::vector<member> object = members(json);
  const auto found =
      std::ranges::find_if(object, [name](const member& each) { return spells(each.key, name); });
  if (found == object.end())
    return std::string(json);
  // One comma goes with it: the one after it, or else the one before.
  const bool is_last = found + 1 == object.end();
  const char* begin = is_last && object.size() > 1 ? found[-1].value.end() : found->key.begin();
  const char* end = is_last ? found->value.end() : found[1].key.begin();
  return replace(json, {std::string_view(begin, end)}, "");
}

std::optional<std::string> asking_for_usage(std::string_view json) {
  const std::string asking = R"({"include_usage":true})";
  const std::vector<member> object = members(json);
  const std::string_view stream = value_of(object, "stream");
  if (stream != "true")
    return std::nullopt;
  const std::string_view options = value_of(object, "stream_options");
  if (options.empty())
    return replace(json, {stream.substr(stream.size())}, R"(,"stream_options":)" + asking);
  const bool only_declines = std::ranges::all_of(members(options), [](const member& each) {
    return spells(each.key, "include_usage") && (each.value == "false" || each.value == "null");
  });
  if (only_declines && (options == "null" || options.starts_with('{')))
    return replace(json, {options}, asking);
  return std::nullopt;
}

std::string with_both_limits(std::string json) {
  const std::vector<member> object = members(json);
  const std::string_view limit = value_of(object, "max_completion_tokens");
  if (!count_of(object, "max_completion_tokens"))
    return json;
  if (const std::string_view older = value_of(object, "max_tokens"); !older.empty())
    return replace(json, {older}, limit);
  return replace(json, {limit.substr(limit.size())}, R"(,"max_tokens":)" + std::string(limit));
}

bool objects_to_both_limits(std::string_view refusal) {
  return refusal.find("max_tokens") != nowhere && refusal.find("max_completion_tokens") != nowhere;
}

bool asks_for_stream(std::string_view json) {
  return value_of(members(json), "stream") == "true";
}

request_size estimate_size(std::string_view json) {
  const std::vector<member> object = members(json);
  // Embeddings, with their `input`, have no reply to speak of.
  const bool generates =
      !value_of(object, "messages").empty() || !value_of(object, "prompt").empty();
  std::uint32_t limit = generates ? std::numeric_limits<std::uint32_t>::max() : 0;
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_output_tokens"})
    limit = count_of(object, name).value_or(limit);
  return {static_cast<std::uint32_t>(json.size() / guessed_token_bytes), expected_reply(limit)};
}

} // namespace troupe
