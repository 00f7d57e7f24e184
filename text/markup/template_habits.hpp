#pragma once

#include "text/markup/markers.hpp"
#include "text/model_card.hpp"

/// What a model's chat template does with tools and reasoning.
namespace troupe {

/// The one of a model's templates that renders a chat.
struct chat_form {
  const model_card& card;
  const chat_template& chat;
  std::string_view source;
};

/// The variables that every rendering starts from.
boost::json::object template_variables(const model_card& card);

// Each of the next four renders a tiny chat, and looks for its words in the result.
bool template_lists_tools(const chat_form& form);
bool template_writes_calls(const chat_form& form);
bool template_writes_results(const chat_form& form);
bool template_takes_system(const chat_form& form);

/// The format that the markers in the template show, or else those in the tokenizer. It is Hermes
/// if there are none.
call_format native_call_format(const chat_form& form);

/// Whether a template, and so surely the model, knows of these tags.
bool template_has_think_tags(const think_tags& tags, const model_card& card);

/// Whether the template writes another prompt when thinking is turned off than when it is on.
bool template_has_thinking_switch(const model_card& card);

/// Sets whether a thought may follow `prompt`, and between which tags.
void expect_thought_after(std::string_view prompt, const model_card& card, reply_markup& markup);

/// The one token that spells `marker`, if the model has one.
std::optional<token_id> marker_token(std::string_view marker, const model_card& card);

/// The special tokens that a `reply_parser` needs to see.
std::vector<token_id> special_markers(const reply_markup& markup, const model_card& card);

/// Whether `text` spells a special token or one of the markup's tags, which no answer shows.
bool holds_markup(std::string_view text, const reply_markup& markup, const model_card& card);

} // namespace troupe
