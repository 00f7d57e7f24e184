#include "actors/dispatcher/generation.hpp"

#include "text/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <utility>

namespace troupe {

generation::generation(const generation_request& request, std::uint32_t choice,
                       const tokenizer& tokens)
    : request_(&request), prompt_(&request.prompts.at(choice / request.choices)),
      tokenizer_(&tokens), choice_(choice),
      prompt_length_(static_cast<std::uint32_t>(prompt_->tokens.size())),
      end_(prompt_length_ + prompt_->max_tokens),
      reported_(request.score_prompts ? 1 : prompt_length_), text_(request),
      strip_space_(request.starts_text && tokens.strips_leading_space()) {}

sequence generation::remaining_work(std::uint32_t credit) const {
  sequence work{.tokens = prompt_->tokens,
                .prompt_tokens = prompt_length_,
                .reported = reported_,
                .end = end(),
                .credit = credit,
                .stop_tokens = request_->stop_tokens,
                .sampling = request_->sampling,
                .cache_salt = request_->cache_salt};
  work.tokens.insert(work.tokens.end(), reply_.begin(), reply_.end());
  work.sampling.choice = choice_ % request_->choices;
  return work;
}

std::optional<choice_delta> generation::accept(std::vector<scored_token> tokens) {
  choice_delta delta{choice_};
  auto next = tokens.begin();
  for (; next != tokens.end() && reported_ < prompt_length_; ++next, ++reported_)
    prompt_scores_.push_back(std::move(*next));
  next = tokens.erase(tokens.begin(), next);
  for (; next != tokens.end() && reported_ < end_ && delta.finish == finish_reason::none;
       ++next, ++reported_)
    add_token(next->token, delta);
  tokens.erase(next, tokens.end());
  delta.tokens = std::move(tokens);
  if (delta.finish == finish_reason::none && reported_ == end())
    delta.finish = finish_reason::length;
  finished_ = delta.finish != finish_reason::none;
  if (!finished_ && delta.tokens.empty())
    return std::nullopt;
  if (finished_)
    text_.finish(delta);
  delta.prompt_scores.swap(prompt_scores_);
  return delta;
}

void generation::add_token(token_id token, choice_delta& delta) {
  reply_.push_back(token);
  if (std::ranges::find(request_->stop_tokens, token) != request_->stop_tokens.end()) {
    delta.finish = finish_reason::stop;
    return;
  }
  const bool shown =
      !tokenizer_->is_special(token) || std::ranges::count(request_->shown_tokens, token) > 0;
  std::string_view bytes = tokenizer_->bytes(token);
  if (shown && std::exchange(strip_space_, false) && bytes.starts_with(' '))
    bytes.remove_prefix(1);
  text_.add(bytes, shown, delta);
}

} // namespace troupe
