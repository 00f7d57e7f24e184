#include "actors/gateway/tools/reply_grammar.hpp"

#include <algorithm>

namespace troupe {

std::string read_reply_grammar(const request_fields& body, const offered_tools& offer,
                               const reply_markup&, const model_card&) {
  if (body.object("response_format").text("type").value_or("text") != "text")
    body.refuse("response_format", "is not supported");
  if (offer.must_call)
    body.refuse("tool_choice", "is supported only as auto or none");
  if (std::ranges::any_of(offer.callable, &tool::strict))
    body.refuse("tools", "must not be strict");
  return "";
}

} // namespace troupe
