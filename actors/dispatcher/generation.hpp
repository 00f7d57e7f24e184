#pragma once

#include "actors/dispatcher/reply_text.hpp"

#include <optional>
#include <span>

namespace troupe {

class tokenizer;

/// One reply: its tokens, its text and its stop strings. Whatever has happened to the instances
/// that worked on it, `remaining_work` continues it exactly.
class generation {
public:
  /// `request` and `tokens` must outlive it.
  generation(const generation_request& request, std::uint32_t choice, const tokenizer& tokens);

  [[nodiscard]] sequence remaining_work(std::uint32_t credit) const;

  /// Takes the next positions. Returns nothing until the prompt's scores, if wanted, are complete.
  std::optional<choice_delta> accept(std::vector<scored_token> tokens);

  /// Returns false for an empty reply to a prompt that needs no scores; `accept({})` then finishes
  /// it.
  [[nodiscard]] bool needs_instance() const { return reported_ < end(); }
  /// Whether that many more positions go beyond the prompt's scores.
  [[nodiscard]] bool is_answered_by(std::size_t positions) const {
    return positions > 0 && reported_ + positions > prompt_length_;
  }
  [[nodiscard]] bool finished() const { return finished_; }
  /// The number of tokens in the prompt and the reply so far.
  [[nodiscard]] std::uint32_t length() const { return prompt_length_ + reply_length(); }
  [[nodiscard]] std::uint32_t end() const { return end_; }

private:
  [[nodiscard]] std::uint32_t reply_length() const {
    return static_cast<std::uint32_t>(reply_.size());
  }
  void add_token(token_id token, choice_delta& delta);

  const generation_request* request_;
  const prompt* prompt_;
  const tokenizer* tokenizer_;
  std::uint32_t choice_;
  std::uint32_t prompt_length_;
  std::uint32_t end_;
  std::uint32_t reported_;
  std::vector<token_id> reply_;
  std::vector<scored_token> prompt_scores_;
  reply_text text_;
  bool strip_space_;
  bool finished_ = false;
};

} // namespace troupe
