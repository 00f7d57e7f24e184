#include "text/grammar/grammar_masks.hpp"

#include <algorithm>
#include <bit>

namespace troupe {

using shaping::automaton;

std::vector<token_id> tokens_in(const token_mask& mask) {
  std::vector<token_id> tokens;
  for (std::size_t word = 0; word < mask.size(); ++word)
    for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
      tokens.push_back(static_cast<token_id>(word * 32 + std::countr_zero(bits)));
  return tokens;
}

grammar_masks::grammar_masks(tokenizer tokens, std::uint32_t vocabulary,
                             std::vector<token_id> stop_tokens, std::size_t cache_bytes)
    : tokens_(std::move(tokens)), vocabulary_(vocabulary), stop_tokens_(std::move(stop_tokens)),
      room_(cache_bytes), full_at_(cache_bytes) {}

std::shared_ptr<const token_mask>
grammar_masks::allowed(const std::shared_ptr<const std::string>& grammar,
                       std::span<const token_id> reply) {
  if (!index_)
    index_.emplace(tokens_, vocabulary_, stop_tokens_);
  if (memory_ > full_at_)
    shrink();
  cursor& reading = cursor_for(grammar);
  known_grammar& known = *reading.grammar;
  try {
    advance(reading, reply);
    std::shared_ptr<const token_mask> mask = mask_of(known, reading.state);
    recount(known);
    return mask;
  } catch (...) {
    recount(known);
    throw;
  }
}

grammar_masks::cursor&
grammar_masks::cursor_for(const std::shared_ptr<const std::string>& grammar) {
  if (const auto found = cursors_.find(grammar); found != cursors_.end())
    return found->second;
  forget_ended_replies();
  known_grammar& known = grammars_.try_emplace(*grammar, *grammar).first->second;
  return cursors_.emplace(grammar, cursor{&known}).first->second;
}

void grammar_masks::forget_ended_replies() {
  std::erase_if(cursors_, [](const auto& each) { return each.first.expired(); });
}

void grammar_masks::advance(cursor& reading, std::span<const token_id> reply) const {
  automaton& rules = reading.grammar->rules;
  if (reading.read.empty() || reading.read.size() > reply.size() ||
      !std::equal(reading.read.begin(), reading.read.end(), reply.begin())) {
    rules.renew_allowance();
    reading.state = index_->start(rules);
    reading.read.clear();
  }
  for (const token_id token : reply.subspan(reading.read.size())) {
    rules.renew_allowance();
    reading.state = index_->after(rules, reading.state, token);
    reading.read.push_back(token);
  }
}

std::shared_ptr<const token_mask> grammar_masks::mask_of(known_grammar& known,
                                                         automaton::state at) const {
  if (const auto found = known.masks.find(at); found != known.masks.end())
    return found->second;
  known.rules.renew_allowance();
  auto mask = std::make_shared<const token_mask>(index_->allowed(known.rules, at));
  if (std::ranges::all_of(*mask, [](std::uint32_t word) { return word == 0; }))
    throw std::runtime_error("no token of the model fits");
  known.masks.emplace(at, mask);
  return mask;
}

void grammar_masks::recount(known_grammar& known) {
  memory_ -= known.counted;
  known.counted = sizeof known + known.size + known.rules.memory() +
                  known.masks.size() * (vocabulary_ / 8 + 128);
  memory_ += known.counted;
}

void grammar_masks::shrink() {
  forget_ended_replies();
  std::map<const known_grammar*, std::vector<automaton::state*>> in_use;
  for (auto& [owner, reading] : cursors_)
    in_use[reading.grammar].push_back(&reading.state);
  std::erase_if(grammars_, [&](const auto& each) { return !in_use.contains(&each.second); });
  memory_ = 0;
  for (auto& [written, known] : grammars_) {
    known.rules.keep_only(in_use.at(&known));
    known.masks.clear();
    known.counted = 0;
    recount(known);
  }
  full_at_ = memory_ + room_;
}

} // namespace troupe
