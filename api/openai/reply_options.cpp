#include "api/openai/reply_options.hpp"

#include "base/sha256.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::int64_t largest = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t max_n = 128;
constexpr std::int64_t max_top_logprobs = 20;
constexpr std::size_t max_stops = 64;
constexpr std::size_t max_stop_bytes = 1024;
constexpr std::size_t max_biases = 1024;

std::vector<token_value> read_logit_bias(const json_fields& body, const model_card& card) {
  const json_fields biases = body.object("logit_bias");
  if (biases.values().size() > max_biases)
    body.refuse("logit_bias", fmt::format("must have at most {} entries", max_biases));
  std::vector<token_value> read = card.sampling_defaults.logit_bias;
  for (const auto& entry : biases.values()) {
    const std::string_view key = entry.key();
    std::int64_t id = 0;
    const auto [rest, error] = std::from_chars(key.begin(), key.end(), id);
    const bool is_number = error == std::errc{} && rest == key.end();
    read.push_back(
        {read_token_id(is_number ? json::value(id) : json::value(key), body, "logit_bias", card),
         biases.number(key, -100, 100).value_or(0)});
  }
  return read;
}

std::uint64_t read_seed(const json_fields& body, std::uint64_t fallback) {
  const json::value* seed = body.find("seed");
  if (seed != nullptr && seed->is_uint64())
    return seed->get_uint64();
  using limits = std::numeric_limits<std::int64_t>;
  return seed != nullptr ? *body.whole("seed", limits::min(), limits::max()) : fallback;
}

std::uint64_t read_cache_salt(const json_fields& body) {
  const auto salt = body.text("cache_salt");
  if (salt == "") // A variable that was never set must not put its caller among everyone else.
    body.refuse("cache_salt", "must not be empty");
  return salt ? sha256_prefix(*salt) : 0;
}

void read_log_probabilities(const json_fields& body, endpoint route, sampling_options& options) {
  const bool chat = route == endpoint::chat;
  const char* key = chat ? "top_logprobs" : "logprobs";
  // Clients that share one set of defaults between the routes say false for none.
  const bool declined = body.find(key) != nullptr && *body.find(key) == false;
  const auto top_logprobs = declined ? std::nullopt : body.whole(key, 0, max_top_logprobs);
  options.log_probabilities = chat ? body.flag("logprobs", false) : top_logprobs.has_value();
  options.top_logprobs = static_cast<std::uint32_t>(top_logprobs.value_or(0));
  if (options.top_logprobs > 0 && !options.log_probabilities)
    body.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (!chat && body.whole("top_logprobs", 0, max_top_logprobs).value_or(0) > 0)
    body.refuse("top_logprobs", "is for chats; here, give the number as 'logprobs'");
}

sampling_options read_sampling(const json_fields& body, endpoint route, const model_card& card,
                               std::uint64_t seed) {
  sampling_options options = card.sampling_defaults;
  const auto read = [&body](const char* key, double low, double high, wire_float& into) {
    into = body.number(key, low, high).value_or(into);
  };
  read("temperature", 0, 100, options.temperature);
  read("top_p", 0, 1, options.top_p);
  read("min_p", 0, 1, options.min_p);
  read("repetition_penalty", 0.01, 100, options.repetition_penalty);
  read("presence_penalty", -2, 2, options.presence_penalty);
  read("frequency_penalty", -2, 2, options.frequency_penalty);
  if (const auto top_k = body.whole("top_k", -1, largest))
    options.top_k = static_cast<std::uint32_t>(std::max<std::int64_t>(*top_k, 0));
  options.seed = read_seed(body, seed);
  options.logit_bias = read_logit_bias(body, card);
  read_log_probabilities(body, route, options);
  return options;
}

void read_stops(const json_fields& body, const model_card& card, reply_options& options) {
  const json::value* stop = body.find("stop");
  for (const json::value& entry : stop != nullptr && stop->is_string()
                                      ? json::array(1, *stop)
                                      : body.list("stop", max_stops)) {
    if (!entry.is_string() || entry.get_string().size() > max_stop_bytes)
      body.refuse("stop", fmt::format("must hold strings of at most {} bytes", max_stop_bytes));
    if (!entry.get_string().empty())
      options.stop_strings.emplace_back(entry.get_string());
  }
  options.ignores_eos = body.flag("ignore_eos", false);
  for (const json::value& id : body.list("stop_token_ids", max_stops))
    options.stop_tokens.push_back(read_token_id(id, body, "stop_token_ids", card));
}

/// The field that limits the reply, if any does. In other APIs' fields, -1 is no limit.
const char* limit_field(const json_fields& body) {
  for (const char* key : {"max_completion_tokens", "max_tokens"})
    if (body.find(key) != nullptr)
      return key;
  for (const char* key : {"max_output_tokens", "max_new_tokens", "n_predict", "num_predict"})
    if (const json::value* limit = body.find(key); limit != nullptr && *limit != -1)
      return key;
  return "max_tokens";
}

std::optional<answer_format> read_response_format(const json_fields& body) {
  if (body.find("response_format") == nullptr)
    return std::nullopt;
  const json_fields format = body.object("response_format");
  const std::string_view type = format.required_text("type");
  if (type == "text")
    return std::nullopt;
  if (type != "json_object" && type != "json_schema")
    format.refuse("type", "must be text, json_object or json_schema");
  // Another server's spelling, which must not pass for a plain json_object.
  if (format.find("schema") != nullptr)
    format.refuse("schema", "belongs in 'json_schema', with the type json_schema");
  if (type == "json_object")
    return answer_format{};
  const json_fields named = format.object("json_schema");
  if (named.find("schema") == nullptr)
    named.refuse("schema", "is required");
  return answer_format{named.find("schema"), named.path_of("schema")};
}

} // namespace

reply_options read_reply_options(const json_fields& body, endpoint route, const model_card& card,
                                 std::uint64_t seed) {
  reply_options options{read_sampling(body, route, card, seed)};
  options.choices = static_cast<std::uint32_t>(body.whole("n", 1, max_n).value_or(1));
  if (body.whole("best_of", 1, largest).value_or(1) > options.choices)
    body.refuse("best_of", "is not supported above 'n'");
  options.max_tokens_field = limit_field(body);
  options.max_tokens =
      body.whole(options.max_tokens_field, route == endpoint::chat ? 1 : 0, largest);
  read_stops(body, card, options);
  options.format = read_response_format(body);
  options.cache_salt = read_cache_salt(body);
  return options;
}

token_id read_token_id(const json::value& id, const json_fields& body, std::string_view key,
                       const model_card& card) {
  if (!id.is_int64() || id.get_int64() < 0 || id.get_int64() >= card.vocabulary)
    body.refuse(key, fmt::format("holds {:.40}, which is not a token id from 0 to {}",
                                 serialize(id), card.vocabulary - 1));
  return static_cast<token_id>(id.get_int64());
}

} // namespace troupe
