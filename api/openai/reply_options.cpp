#include "api/openai/reply_options.hpp"

#include "api/api_error.hpp"
#include "api/chat/reply_grammar.hpp"
#include "api/openai/log_probability_format.hpp"
#include "api/chat/render_chat.hpp"
#include "api/openai/thinking_switch.hpp"
#include "api/openai/unsupported_fields.hpp"
#include "base/sha256.hpp"
#include "base/utf8.hpp"
#include "text/markup/template_habits.hpp"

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
/// Outweighs any logit, and any bias that a request may give.
constexpr float banning_bias = -1e4F;
/// Of a whole request, whose reply may have to be held until it ends.
constexpr std::uint64_t max_scores = 1 << 20;
constexpr std::uint64_t max_copied_bytes = 128 << 20;

std::vector<token_value> read_logit_bias(const request_fields& body, const model_card& card) {
  const request_fields biases = body.object("logit_bias");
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

std::uint64_t read_seed(const request_fields& body, std::uint64_t fallback) {
  const json::value* seed = body.find("seed");
  if (seed != nullptr && seed->is_uint64())
    return seed->get_uint64();
  using limits = std::numeric_limits<std::int64_t>;
  return seed != nullptr ? *body.whole("seed", limits::min(), limits::max()) : fallback;
}

std::uint64_t read_cache_salt(const request_fields& body) {
  const auto salt = body.text("cache_salt");
  if (salt == "") // A variable that was never set must not put its caller among everyone else.
    body.refuse("cache_salt", "must not be empty");
  return salt ? sha256_prefix(*salt) : 0;
}

void read_log_probabilities(const request_fields& body, endpoint route, sampling_options& options) {
  const bool chat = route == endpoint::chat;
  const char* key = chat ? "top_logprobs" : "logprobs";
  // Clients that share one set of defaults between the routes say false for none.
  const bool declined = body.find(key) != nullptr && *body.find(key) == false;
  const auto top_logprobs = declined ? std::nullopt : body.whole(key, 0, max_top_logprobs);
  options.log_probabilities =
      chat ? body.flag("logprobs").value_or(false) : top_logprobs.has_value();
  options.top_logprobs = static_cast<std::uint32_t>(top_logprobs.value_or(0));
  if (options.top_logprobs > 0 && !options.log_probabilities)
    body.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (!chat && body.whole("top_logprobs", 0, max_top_logprobs).value_or(0) > 0)
    body.refuse("top_logprobs", "is for chats; here, give the number as 'logprobs'");
}

sampling_options read_sampling(const request_fields& body, endpoint route, const model_card& card,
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

void read_stops(const request_fields& body, const model_card& card, generation_request& request) {
  const auto add = [&](std::string_view text) {
    (holds_markup(text, request.markup, card) ? request.markup_stops : request.stop_strings)
        .emplace_back(text);
  };
  const json::value* stop = body.find("stop");
  for (const json::value& entry : stop != nullptr && stop->is_string()
                                      ? json::array(1, *stop)
                                      : body.list("stop", max_stops)) {
    if (!entry.is_string() || entry.get_string().size() > max_stop_bytes)
      body.refuse("stop", fmt::format("must hold strings of at most {} bytes", max_stop_bytes));
    if (!entry.get_string().empty())
      add(entry.get_string());
  }
  if (!body.flag("ignore_eos").value_or(false)) {
    request.stop_tokens = card.stop_tokens;
    if (request.stop_strings.empty() && request.markup_stops.empty() &&
        !request.has_response_format)
      std::ranges::for_each(card.default_stops, add);
  }
  for (const json::value& id : body.list("stop_token_ids", max_stops))
    request.stop_tokens.push_back(read_token_id(id, body, "stop_token_ids", card));
}

/// The field that limits the reply, if any does. In other APIs' fields, -1 is no limit.
const char* limit_field(const request_fields& body) {
  for (const char* key : {"max_completion_tokens", "max_tokens"})
    if (body.find(key) != nullptr)
      return key;
  for (const char* key : {"max_output_tokens", "max_new_tokens", "n_predict", "num_predict"})
    if (const json::value* limit = body.find(key); limit != nullptr && *limit != -1)
      return key;
  return "max_tokens";
}

/// A limit that was asked for must fit; the default gives way to the context.
std::uint32_t reply_limit(const request_fields& body, endpoint route, std::size_t prompt_tokens,
                          const model_card& card, std::uint32_t context) {
  const bool chat = route == endpoint::chat;
  const char* field = chat ? "messages" : "prompt";
  if (prompt_tokens == 0)
    body.refuse(field, "must not be empty");
  const char* key = limit_field(body);
  const auto asked = body.whole(key, chat ? 1 : 0, largest);
  const std::int64_t room = context - static_cast<std::int64_t>(prompt_tokens);
  if (asked.value_or(1) > room)
    throw api_error(
        400,
        fmt::format("This model's maximum context length is {} tokens, but the prompt has {}{}.",
                    context, prompt_tokens,
                    asked ? fmt::format(" and {} asks for {} more", key, *asked)
                          : " and leaves no room for a reply"),
        room > 0 ? key : field, "context_length_exceeded");
  const std::int64_t usual = card.default_max_tokens != 0 ? card.default_max_tokens
                             : chat                       ? room
                                                          : 16;
  return static_cast<std::uint32_t>(asked.value_or(std::min(usual, room)));
}

echoed_prompt echo_of(const written_prompt& written, const tokenizer& tokens) {
  std::string bytes;
  for (const token_id token : written.tokens)
    bytes += tokens.bytes(token);
  const bool strip = tokens.strips_leading_space() && bytes.starts_with(' ');
  std::string text =
      written.text ? *written.text : to_valid_utf8(std::string_view(bytes).substr(strip ? 1 : 0));
  const std::ptrdiff_t hidden =
      std::max<std::ptrdiff_t>(0, count_characters(bytes) - count_characters(text));
  return {std::move(text), written.tokens.front(), hidden};
}

void limit_scores(const request_fields& body, const generation_request& request) {
  std::uint64_t positions = 0;
  for (const prompt& each : request.prompts)
    positions += each.max_tokens + (request.score_prompts ? each.tokens.size() : 0);
  const std::uint64_t scores = positions * request.choices * (request.sampling.top_logprobs + 1);
  // One reply to one prompt is bounded by the context.
  if (request.sampling.log_probabilities && request.prompts.size() * request.choices > 1 &&
      scores > max_scores)
    body.refuse("logprobs", fmt::format("could come to {} values, over the limit of {}; lower "
                                        "'max_tokens' or 'n', or send fewer prompts",
                                        scores, max_scores));
}

} // namespace

completion_request read_completion_request(const request_fields& body, endpoint route,
                                           const model_card& card, std::uint32_t context,
                                           std::uint64_t seed) {
  refuse_unsupported_fields(body);
  const bool chat = route == endpoint::chat;
  const bool echo = body.flag("echo").value_or(false);
  if (chat && echo)
    body.refuse("echo", "is not supported in chats");
  const offered_tools offer = read_offered_tools(body);
  if (!chat && !offer.callable.empty())
    body.refuse("tools", "is only for chats");
  const thinking_switch thinking = read_thinking_switch(body);
  if (!chat && thinking.on)
    body.refuse(thinking.field, "is only for chats");

  generation_request request{.sampling = read_sampling(body, route, card, seed)};
  request.choices = static_cast<std::uint32_t>(body.whole("n", 1, max_n).value_or(1));
  if (body.whole("best_of", 1, largest).value_or(1) > request.choices)
    body.refuse("best_of", "is not supported above 'n'");
  request.score_prompts = echo && request.sampling.log_probabilities;
  request.starts_text = chat;
  request.cache_salt = read_cache_salt(body);

  const request_fields streaming = body.object("stream_options");
  reply_format format{.route = route,
                      .model = std::string(body.required_text("model")),
                      .stream = body.flag("stream").value_or(false),
                      .include_usage = streaming.flag("include_usage").value_or(false),
                      .continuous_usage = streaming.flag("continuous_usage_stats").value_or(false),
                      .log_probabilities = request.sampling.log_probabilities,
                      .names_nodes = body.flag("return_nodes").value_or(false),
                      .choices_per_prompt = request.choices};

  std::vector<written_prompt> prompts;
  if (chat) {
    written_chat written = read_chat(body, offer, card, context);
    prompts.push_back({std::move(written.tokens)});
    request.markup = std::move(written.markup);
    request.shown_tokens = special_markers(request.markup, card);
    format.may_think = request.markup.thought != reasoning::none;
    format.may_call = !request.markup.tools.empty();
    format.shows_reasoning = thinking.shown;
    if (format.may_think && !thinking.shown && format.log_probabilities)
      body.refuse("logprobs", "would show the thought that the request asks to leave out");
    if (const auto opening = token_that_opens_thought(body, thinking, request.markup, card))
      request.sampling.logit_bias.push_back({*opening, banning_bias});
  } else {
    prompts = read_prompts(body, card, context);
  }
  if (prompts.size() * request.choices > max_choices)
    body.refuse("n", fmt::format("times the number of prompts must be at most {}", max_choices));
  format.prompts = static_cast<std::uint32_t>(prompts.size());
  for (written_prompt& written : prompts) {
    const std::uint32_t limit = reply_limit(body, route, written.tokens.size(), card, context);
    if (echo)
      format.echoes.push_back(echo_of(written, card.tokens));
    request.prompts.push_back({std::move(written.tokens), limit});
  }
  limit_scores(body, request);
  request.sampling.grammar = read_reply_grammar(body, offer, request.markup, card);
  request.has_response_format =
      body.object("response_format").text("type").value_or("text") != "text";
  read_stops(body, card, request);
  // Each choice carries its own copy.
  if (request.sampling.grammar.size() * request.prompts.size() * request.choices > (32U << 20))
    body.refuse("n", "is too high for a schema this large: the choices' grammars may take 32 MiB");
  if (copied_bytes(request) > max_copied_bytes)
    body.refuse("n",
                fmt::format("and 'prompt' ask for too many replies: their copies of the prompts "
                            "and the grammar would pass the limit of {} MiB",
                            max_copied_bytes >> 20));
  return {std::move(request), std::move(format)};
}

} // namespace troupe
