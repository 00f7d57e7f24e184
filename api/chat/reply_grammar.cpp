#include "api/chat/reply_grammar.hpp"

#include "text/grammar/shape.hpp"
#include "text/markup/template_habits.hpp"

#include <boost/json/parse.hpp>
#include <fmt/core.h>

namespace troupe {
namespace {

namespace json = boost::json;

/// Llama's calls are bare objects, so a free one could be a call that escapes its tool's schema.
shape object_that_is_no_call() {
  static const json::value schema = json::parse(
      R"({"type": "object", "properties": {"parameters": false}, "additionalProperties": true})");
  return shape::json(schema, "response_format");
}

shape shape_of(const answer_format& format, bool avoids_llama_calls) {
  if (format.schema != nullptr)
    return shape::json(*format.schema, format.field);
  return avoids_llama_calls ? object_that_is_no_call() : shape::any_json_object();
}

shape marker(std::string_view text, const model_card& card) {
  const std::optional<token_id> token = marker_token(text, card);
  return token ? shape::token(*token) : shape::literal(std::string(text));
}

shape name_and_arguments(const tool& called, bool checked, call_format format,
                         const model_card& card) {
  const shape arguments = !checked ? shape::any_json_object()
                          : called.parameters == nullptr
                              ? shape::literal("{}")
                              : shape::json_object(*called.parameters, called.field);
  if (format == call_format::mistral_named)
    return shape::sequence(
        {shape::literal(called.name), marker(markers::mistral_arguments, card), arguments});
  const bool is_llama = format == call_format::llama;
  return shape::sequence(
      {shape::literal("{"),
       shape::optional(shape::literal(is_llama ? R"("type": "function", )" : "")),
       shape::literal(fmt::format(R"("name": "{}", "{}": )", called.name,
                                  is_llama ? "parameters" : "arguments")),
       arguments, shape::literal("}")});
}

shape calls(const offered_tools& offer, call_format format, const model_card& card) {
  std::vector<shape> choices;
  choices.reserve(offer.callable.size());
  for (const tool& each : offer.callable)
    choices.push_back(name_and_arguments(each, offer.must_call || each.strict, format, card));
  const shape call = shape::one_of(std::move(choices));
  const auto listed = [&offer](const shape& one, const char* separator) {
    return offer.several_calls ? shape::repeated(one, shape::literal(separator)) : one;
  };
  const shape opening = marker(markers::call(format), card);
  if (format == call_format::hermes)
    return listed(shape::sequence({opening, shape::whitespace(), call, shape::whitespace(),
                                   marker(markers::hermes_call_end, card)}),
                  "\n");
  if (format == call_format::mistral_list)
    return shape::sequence({opening, shape::whitespace(), shape::literal("["), listed(call, ", "),
                            shape::literal("]")});
  if (format == call_format::mistral_named)
    return listed(shape::sequence({opening, call}), "");
  // Llama is trained to make one call a turn.
  return marker_token(markers::llama_call, card) ? shape::sequence({shape::optional(opening), call})
                                                 : call;
}

/// Free text, in which a call can only be one of `allowed`.
shape text_or(const shape& allowed, call_format format) {
  if (format == call_format::llama)
    return shape::one_of({shape::text_without(std::string(markers::llama_arguments)), allowed});
  return shape::sequence(
      {shape::text_without(std::string(markers::call(format))), shape::optional(allowed)});
}

shape after_thought(const shape& answer, const reply_markup& markup, const model_card& card) {
  const reasoning thought = markup.thought;
  const auto [open, close] = markup.think;
  if (thought == reasoning::none ||
      (thought == reasoning::possible && !template_has_think_tags(markup.think, card)))
    return answer;
  const shape rest = shape::sequence(
      {shape::text_through(std::string(close), marker_token(close, card)), shape::whitespace()});
  return shape::sequence({thought == reasoning::begun
                              ? rest
                              : shape::optional(shape::sequence({marker(open, card), rest})),
                          answer});
}

} // namespace

std::string reply_grammar(const std::optional<answer_format>& format, const offered_tools& offer,
                          reply_markup& markup, const model_card& card) {
  std::optional<shape> answer;
  if (format)
    answer = shape_of(*format, markup.calls_are_checked && markup.format == call_format::llama);
  if (answer && !offer.callable.empty())
    markup.calls_are_checked = true;
  if (offer.must_call)
    answer = calls(offer, markup.format, card);
  else if (!offer.callable.empty() && answer)
    answer = shape::one_of({*answer, calls(offer, markup.format, card)});
  else if (markup.calls_are_checked)
    answer = text_or(calls(offer, markup.format, card), markup.format);
  return answer ? after_thought(*answer, markup, card).grammar() : "";
}

} // namespace troupe
