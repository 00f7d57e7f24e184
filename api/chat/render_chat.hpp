#pragma once

#include "api/openai/offered_tools.hpp"
#include "api/parse_body.hpp"
#include "text/markup/markers.hpp"
#include "text/model_card.hpp"

namespace troupe {

struct written_prompt {
  std::vector<token_id> tokens;
  /// As the client wrote it; nothing for token ids.
  std::optional<std::string> text;
};

/// The most replies to one request: prompts times `n`.
inline constexpr std::size_t max_choices = 2048;

/// What becomes of a text that has many more tokens than the context.
enum class overlong : std::uint8_t { refuse, count };

/// Reads `prompt`: a text or a list of ids, or a list of either. A text that cannot possibly fit
/// `context` tokens is refused without being tokenised, and the list ends at the first prompt that
/// turns out not to fit.
std::vector<written_prompt> read_prompts(const request_fields& body, const model_card& card,
                                         std::uint32_t context, overlong texts = overlong::refuse);

struct written_chat {
  std::vector<token_id> tokens;
  reply_markup markup;
};

/// Renders `messages` and the tools through the model's template.
written_chat read_chat(const request_fields& body, const offered_tools& offer,
                       const model_card& card, std::uint32_t context,
                       overlong texts = overlong::refuse);

/// Only the tokens of the same, with the body's own tools, for counting.
std::vector<token_id> read_chat(const request_fields& body, const model_card& card,
                                std::uint32_t context);

/// Cutting a text changes only the tokens of the word that is cut, which are fewer than this.
inline constexpr std::size_t cut_margin = 1024;

/// The tokens of `text`, or more than `enough` of a beginning of it, so that a book costs little.
std::vector<token_id>
encode_beginning(std::string_view text, bool add_special, const tokenizer& tokens,
                 std::size_t enough,
                 std::optional<std::span<const byte_range>> trusted = std::nullopt);

/// An id of the model's vocabulary, found in the field `key`.
token_id read_token_id(const boost::json::value& id, const request_fields& body,
                       std::string_view key, const model_card& card);

} // namespace troupe
