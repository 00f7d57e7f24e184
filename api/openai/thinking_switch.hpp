#pragma once

#include "api/parse_body.hpp"
#include "messages/reply_markup.hpp"
#include "text/model_card.hpp"

namespace troupe {

/// What a request says about the model's thinking, in any of the spellings that clients use.
struct thinking_switch {
  /// Unset leaves it to the chat template.
  std::optional<bool> on;
  /// The field that set `on`, for errors.
  std::string field;
  /// Whether the reply carries the thought.
  bool shown = true;
};

/// Throws `invalid_input` for fields that disagree, and for an effort or a budget, as thinking can
/// only be on or off.
thinking_switch read_thinking_switch(const request_fields& body);

/// Gives the switch to a chat template, under each name that templates know it by.
void set_thinking_variables(const thinking_switch& thinking, boost::json::object& variables);

/// The token to ban if thinking is off and the rendered prompt still allows it. Throws
/// `invalid_input` where that would not keep the model from thinking.
std::optional<token_id> token_that_opens_thought(const request_fields& body,
                                                 const thinking_switch& thinking,
                                                 const reply_markup& markup,
                                                 const model_card& card);

} // namespace troupe
