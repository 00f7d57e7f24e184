// A term says what the rest of a string may be. Reading a character turns it into another, its
// derivative, and equal terms share a number, so the terms that are reached are the states.
// Lookaheads and several patterns need nothing more than terms for "and" and "not".

#include "text/grammar/string_automaton.hpp"

#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace troupe::shaping {
namespace {

constexpr std::size_t most_states = 8192;
constexpr std::uint32_t always_covered_length = 64;
constexpr std::size_t most_terms = 8 * most_states;
constexpr unsigned deepest_term = 200;

using term_id = std::uint32_t;

/// Stands for the end of the text. The derivative by it is `anything` or `nothing`.
constexpr char32_t end_of_text = 0x110000;

[[noreturn]] void refuse_as_complex() {
  throw refusal(
      fmt::format("is too complex: its pattern and length need more than {} states", most_states));
}

class term_table {
public:
  static constexpr term_id nothing = 0;
  static constexpr term_id anything = 1;

  explicit term_table(work_meter& work) : work_(work), terms_{{kind::any_of}, {kind::all_of}} {}

  term_id of(const string_demands& demands, pattern_reader& patterns) {
    std::vector<term_id> all;
    all.reserve(demands.patterns.size() + 2);
    for (const std::string& pattern : demands.patterns) {
      const term_id search = add({kind::loop});
      const term_id here = compile(patterns.read(pattern), anything);
      const term_id later = character(char_set::all(), search);
      terms_[search].parts = {here, later};
      all.push_back(search);
    }
    const pattern_syntax any{pattern_syntax::kind::character, {}, char_set::all()};
    all.push_back(
        compile({pattern_syntax::kind::repeat, {any}, {}, demands.min_length, demands.min_length},
                anything));
    std::vector<term_id> excluded;
    for (const std::string& text : demands.excluded) {
      const std::u32string characters = decode_utf8(text);
      excluded.push_back(intern({kind::at_end, {anything}}));
      for (const char32_t each : characters | std::views::reverse)
        excluded.back() = character(char_set({{each, each}}), excluded.back());
    }
    all.push_back(negation(join(kind::any_of, std::move(excluded))));
    return join(kind::all_of, std::move(all));
  }

  term_id derive(term_id from, char32_t read, bool at_start, unsigned depth = 0) {
    if (depth > deepest_term)
      throw refusal("is too complex: it repeats a lookahead");
    std::vector<term_id> results;
    std::vector<term_id> loops;
    for (std::vector<term_id> open{from}; !open.empty();) {
      const term_id id = open.back();
      open.pop_back();
      work_.charge(1 + loops.size() / 16);
      const term& each = terms_[id];
      if (each.what == kind::character) {
        if (sets_[each.set]->contains(read))
          results.push_back(each.parts[0]);
      } else if (each.what == kind::negation) {
        results.push_back(negation(derive(each.parts[0], read, at_start, depth + 1)));
      } else if (each.what == kind::all_of) {
        std::vector<term_id> parts = each.parts;
        for (term_id& part : parts)
          part = derive(part, read, at_start, depth + 1);
        results.push_back(join(kind::all_of, std::move(parts)));
      } else if (each.what == kind::any_of || (each.what == kind::at_start && at_start) ||
                 (each.what == kind::at_end && read == end_of_text) ||
                 (each.what == kind::loop && std::ranges::count(loops, id) == 0)) {
        if (each.what == kind::loop)
          loops.push_back(id);
        open.insert(open.end(), each.parts.begin(), each.parts.end());
      }
    }
    return join(kind::any_of, std::move(results));
  }

  /// Divides the characters so that no term tells two of one class apart.
  std::vector<char_set> classes() {
    std::vector<char32_t> cuts{0, 0xD800, 0xE000, end_of_text};
    for (const char_set* set : sets_)
      for (const auto& [low, high] : set->ranges())
        cuts.insert(cuts.end(), {low, high + 1});
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    work_.charge(cuts.size() * sets_.size());
    std::map<std::vector<bool>, std::vector<char_range>> alike;
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
      std::vector<bool> within(sets_.size());
      for (std::size_t set = 0; set < sets_.size(); ++set)
        within[set] = sets_[set]->contains(cuts[i]);
      if (cuts[i] != 0xD800)
        alike[within].emplace_back(cuts[i], cuts[i + 1] - 1);
    }
    std::vector<char_set> made;
    made.reserve(alike.size());
    for (auto& [within, ranges] : alike)
      made.emplace_back(std::move(ranges));
    return made;
  }

private:
  /// A loop is an `any_of` that its own parts may lead back to.
  enum class kind : std::uint8_t { any_of, all_of, loop, negation, character, at_start, at_end };

  struct term {
    kind what;
    std::vector<term_id> parts;
    std::uint32_t set = 0;

    bool operator==(const term&) const = default;
    friend std::size_t hash_value(const term& hashed) {
      return boost::hash_value(std::tie(hashed.what, hashed.parts, hashed.set));
    }
  };

  term_id add(term made) {
    work_.charge(16);
    if (terms_.size() == most_terms)
      refuse_as_complex();
    terms_.push_back(std::move(made));
    return static_cast<term_id>(terms_.size() - 1);
  }

  term_id intern(term made) {
    work_.charge(2 + made.parts.size());
    const auto [slot, added] = ids_.try_emplace(made, 0);
    if (added)
      slot->second = add(std::move(made));
    return slot->second;
  }

  term_id character(const char_set& set, term_id next) {
    work_.charge(set.ranges().size() / 4);
    const auto [slot, added] = set_ids_.try_emplace(set, sets_.size());
    if (added)
      sets_.push_back(&slot->first);
    return intern({kind::character, {next}, slot->second});
  }

  term_id negation(term_id negated) {
    if (negated <= anything)
      return negated == anything ? nothing : anything;
    return intern({kind::negation, {negated}});
  }

  /// `nothing` and `anything` are the two kinds with no parts, so they vanish from their own kind.
  term_id join(kind how, std::vector<term_id> parts) {
    const term_id decisive = how == kind::any_of ? anything : nothing;
    if (parts.size() == 1)
      return parts[0];
    std::vector<term_id> flat;
    for (const term_id part : parts) {
      if (part == decisive)
        return decisive;
      if (terms_[part].what == how)
        flat.insert(flat.end(), terms_[part].parts.begin(), terms_[part].parts.end());
      else
        flat.push_back(part);
    }
    work_.charge(flat.size());
    std::ranges::sort(flat);
    flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
    if (flat.empty())
      return negation(decisive);
    return flat.size() == 1 ? flat[0] : intern({how, std::move(flat)});
  }

  /// Makes the term for `syntax`, and then `next`.
  term_id compile(const pattern_syntax& syntax, term_id next) {
    using enum pattern_syntax::kind;
    work_.charge(1);
    switch (syntax.what) {
    case pattern_syntax::kind::character:
      return this->character(syntax.characters, next);
    case sequence:
      for (const pattern_syntax& part : syntax.parts | std::views::reverse)
        next = compile(part, next);
      return next;
    case choice: {
      std::vector<term_id> choices;
      choices.reserve(syntax.parts.size());
      for (const pattern_syntax& part : syntax.parts)
        choices.push_back(compile(part, next));
      return join(term_table::kind::any_of, std::move(choices));
    }
    case repeat:
      return compile_repeat(syntax, next);
    case start:
      return intern({term_table::kind::at_start, {next}});
    case end:
      return intern({term_table::kind::at_end, {next}});
    case ahead:
    case not_ahead:
      break;
    }
    const term_id found = compile(syntax.parts[0], anything);
    return join(kind::all_of, {syntax.what == ahead ? found : negation(found), next});
  }

  term_id compile_repeat(const pattern_syntax& syntax, term_id next) {
    term_id rest = next;
    if (syntax.most == unlimited) {
      rest = add({kind::loop});
      const term_id again = compile(syntax.parts[0], rest);
      terms_[rest].parts = {again, next};
    } else {
      for (std::uint32_t count = syntax.least; count < syntax.most; ++count)
        rest = join(kind::any_of, {compile(syntax.parts[0], rest), next});
    }
    for (std::uint32_t count = 0; count < syntax.least; ++count)
      rest = compile(syntax.parts[0], rest);
    return rest;
  }

  work_meter& work_;
  std::vector<term> terms_;
  boost::unordered_flat_map<term, term_id> ids_;
  std::map<char_set, std::uint32_t> set_ids_;
  std::vector<const char_set*> sets_;
};

/// Spreads `shortest` back from the states that have 0, and drops the moves that lead nowhere.
void measure_distances(std::vector<string_automaton::state>& states) {
  std::vector<std::vector<std::uint32_t>> sources(states.size());
  std::vector<std::uint32_t> order;
  for (std::uint32_t id = 0; id < states.size(); ++id) {
    for (const string_automaton::move& each : states[id].moves)
      sources[each.to].push_back(id);
    if (states[id].shortest == 0)
      order.push_back(id);
  }
  for (std::size_t i = 0; i < order.size(); ++i)
    for (const std::uint32_t source : sources[order[i]])
      if (states[source].shortest == unlimited) {
        states[source].shortest = states[order[i]].shortest + 1;
        order.push_back(source);
      }
  for (string_automaton::state& each : states)
    std::erase_if(each.moves, [&](const auto& by) { return states[by.to].shortest == unlimited; });
}

} // namespace

string_automaton::string_automaton(const string_demands& demands, pattern_reader& patterns) {
  work_meter& work = patterns.work;
  term_table terms(work);
  // The start is never met again, since only there does '^' hold.
  std::vector<std::pair<term_id, std::uint32_t>> terms_and_lengths{
      {terms.of(demands, patterns), 0}};
  const std::vector<char_set> classes = terms.classes();
  boost::unordered_flat_map<term_id, std::uint32_t> state_ids;
  std::map<std::vector<std::uint32_t>, std::uint32_t> set_ids;
  const auto set_of = [&](const std::vector<std::uint32_t>& members) {
    const auto [slot, added] = set_ids.try_emplace(members, sets.size());
    if (added) {
      std::vector<char_range> ranges;
      for (const std::uint32_t member : members)
        std::ranges::copy(classes[member].ranges(), std::back_inserter(ranges));
      work.charge(4 * ranges.size());
      sets.emplace_back(std::move(ranges));
    }
    return slot->second;
  };

  std::uint32_t covered = unlimited;
  for (std::size_t id = 0; id < terms_and_lengths.size(); ++id) {
    const auto [term, length] = terms_and_lengths[id];
    std::map<std::uint32_t, std::vector<std::uint32_t>> classes_by_target;
    for (std::uint32_t index = 0; index < classes.size(); ++index) {
      const term_id next = terms.derive(term, classes[index].ranges().front().first, id == 0);
      if (!state_ids.contains(next)) {
        if (terms_and_lengths.size() == most_states) {
          covered = std::min(covered, length);
          continue;
        }
        state_ids.emplace(next, static_cast<std::uint32_t>(terms_and_lengths.size()));
        terms_and_lengths.emplace_back(next, length + 1);
      }
      classes_by_target[state_ids.at(next)].push_back(index);
    }
    if (covered < always_covered_length)
      break;
    state& made = states.emplace_back();
    for (const auto& [target, members] : classes_by_target)
      made.moves.push_back({set_of(members), target});
    if (terms.derive(term, end_of_text, id == 0) == term_table::anything)
      made.shortest = 0;
  }
  if (covered >= always_covered_length)
    measure_distances(states);
  if (covered < always_covered_length || (covered != unlimited && states[0].shortest == unlimited))
    refuse_as_complex();
}

bool string_automaton::accepts(std::u32string_view text) const {
  const state* at = states.data();
  for (const char32_t character : text) {
    const auto taken = std::ranges::find_if(
        at->moves, [&](const move& each) { return sets[each.characters].contains(character); });
    if (taken == at->moves.end())
      return false;
    at = &states[taken->to];
  }
  return at->shortest == 0;
}

} // namespace troupe::shaping
