#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// The little that is read or changed in the JSON of clients and upstream engines. Changes are made
/// in the text, since parsing and printing it again would round numbers.
namespace troupe {

/// Gives `model` that name, in the object itself and in a `response` or `message` that it wraps.
/// Text that is not a JSON object comes back as it was.
std::string with_model(std::string_view json, std::string_view name);

/// The text of a member's value; empty if there is no such member.
std::string_view member_text(std::string_view json, std::string_view name);

/// Gives a member the JSON text `value`, if the object has that member.
std::string with_member(std::string_view json, std::string_view name, std::string_view value);

/// Removes a member, if the object has it.
std::string without_member(std::string_view json, std::string_view name);

/// Makes a streamed completion ask for its usage. Returns nothing for any other request, and for
/// one whose `stream_options` do more than leave the usage out.
std::optional<std::string> asking_for_usage(std::string_view json);

/// Copies `max_completion_tokens` to `max_tokens`, which is all that some engines know.
std::string with_both_limits(std::string json);

/// Whether the body of a 400 is about having both limits. An engine that names the newer knows it.
bool objects_to_both_limits(std::string_view refusal);

bool asks_for_stream(std::string_view json);

inline constexpr std::size_t guessed_token_bytes = 4;

struct request_size {
  std::uint32_t prompt_tokens = 0;
  std::uint32_t reply_tokens = 0;
};

/// A guess, for balancing.
request_size estimate_size(std::string_view json);

} // namespace troupe
