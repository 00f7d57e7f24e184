#include "text/grammar/grammar_masks.hpp"

#include "text/grammar/token_index.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace troupe {

using shaping::automaton;

std::vector<token_id> tokens_in(const token_mask& mask) {
  std::vector<token_id> tokens;
  for (std::size_t word = 0; word < mask.size(); ++word)
    for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
      tokens.push_back(static_cast<token_id>(word * 32 + std::countr_zero(bits)));
  return tokens;
}

class grammar_masks::cache {
public:
  cache(tokenizer tokens, std::uint32_t vocabulary, std::vector<token_id> stop_tokens,
        std::size_t bytes)
      : tokens_(std::move(tokens)), vocabulary_(vocabulary), stop_tokens_(std::move(stop_tokens)),
        room_(bytes), full_at_(bytes) {}

  std::shared_ptr<const token_mask> allowed(const std::shared_ptr<const std::string>& grammar,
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

  [[nodiscard]] std::size_t memory() const { return memory_; }

private:
  struct known_grammar {
    explicit known_grammar(const std::string& written) : rules(written), size(written.size()) {}

    automaton rules;
    std::size_t size;
    std::unordered_map<automaton::state, std::shared_ptr<const token_mask>> masks;
    /// Its part of `memory_`.
    std::size_t counted = 0;
  };

  /// How far one reply has been read.
  struct cursor {
    known_grammar* grammar;
    std::vector<token_id> read;
    automaton::state state = automaton::dead;
  };

  cursor& cursor_for(const std::shared_ptr<const std::string>& grammar) {
    if (const auto found = cursors_.find(grammar); found != cursors_.end())
      return found->second;
    forget_ended_replies();
    known_grammar& known = grammars_.try_emplace(*grammar, *grammar).first->second;
    return cursors_.emplace(grammar, cursor{&known}).first->second;
  }

  void forget_ended_replies() {
    std::erase_if(cursors_, [](const auto& each) { return each.first.expired(); });
  }

  void advance(cursor& reading, std::span<const token_id> reply) const {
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

  std::shared_ptr<const token_mask> mask_of(known_grammar& known, automaton::state at) const {
    if (const auto found = known.masks.find(at); found != known.masks.end())
      return found->second;
    known.rules.renew_allowance();
    auto mask = std::make_shared<const token_mask>(index_->allowed(known.rules, at));
    if (std::ranges::all_of(*mask, [](std::uint32_t word) { return word == 0; }))
      throw std::runtime_error("no token of the model fits");
    known.masks.emplace(at, mask);
    return mask;
  }

  void recount(known_grammar& known) {
    memory_ -= known.counted;
    known.counted = sizeof known + known.size + known.rules.memory() +
                    known.masks.size() * (vocabulary_ / 8 + 128);
    memory_ += known.counted;
  }

  /// Keeps only the states of the running replies. Masks are soon made again.
  void shrink() {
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

  tokenizer tokens_;
  std::uint32_t vocabulary_;
  std::vector<token_id> stop_tokens_;
  /// The index is made for the first grammar, which many instances never see.
  std::optional<shaping::token_index> index_;
  std::unordered_map<std::string, known_grammar> grammars_;
  std::map<std::weak_ptr<const std::string>, cursor, std::owner_less<>> cursors_;
  std::size_t room_;
  std::size_t full_at_;
  std::size_t memory_ = 0;
};

grammar_masks::grammar_masks(tokenizer tokens, std::uint32_t vocabulary,
                             std::vector<token_id> stop_tokens, std::size_t cache_bytes)
    : cache_(std::make_unique<cache>(std::move(tokens), vocabulary, std::move(stop_tokens),
                                     cache_bytes)) {}

grammar_masks::~grammar_masks() = default;

std::shared_ptr<const token_mask>
grammar_masks::allowed(const std::shared_ptr<const std::string>& grammar,
                       std::span<const token_id> reply) {
  return cache_->allowed(grammar, reply);
}

std::size_t grammar_masks::memory() const {
  return cache_->memory();
}

} // namespace troupe
