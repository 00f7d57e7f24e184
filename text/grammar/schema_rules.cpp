#include "text/grammar/schema_rules.hpp"

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace troupe::shaping {
namespace {

namespace json = boost::json;

/// A grammar must remember each set of unique items that may have come.
constexpr std::size_t most_unique_values = 8;

class compiler {
public:
  compiler(value_writer& writer, const schema_document& document)
      : writer_(writer), out_(writer.out), document_(document),
        reader_(document, writer.strings, writer.out.work), choices_(reader_) {}

  /// Runs `start`, and then writes the arrays and objects that it has called for. They wait their
  /// turn, so that they may hold themselves.
  template <class Action>
  void compile(Action start) {
    reader_.at({}, {}, [&] {
      start();
      while (!unwritten_.empty()) {
        const auto& [key, entry] = *unwritten_.back();
        unwritten_.pop_back();
        if (key.first == types::object)
          write_object(key.second, entry.entry);
        else
          write_array(key.second, entry.entry);
      }
    });
  }

  /// Adds a value, and returns the node after it.
  node_id add_value(node_id from, const conjunction& schemas, unsigned allowed = types::all) {
    const node_id after = out_.add_node();
    for (const rule each : rules_for(schemas, allowed))
      out_.call(from, each, after);
    return after;
  }

  void add_arguments(const argument_syntax& syntax, node_id from, node_id to) {
    const auto after_key = [&](node_id named, const conjunction& schemas) {
      const node_id after = out_.add_node();
      const unsigned others = syntax.raw_strings ? types::all & ~types::string : types::all;
      if (!rules_for(schemas, others).empty())
        out_.skip(syntax.other_end(add_value(syntax.before_other(named), schemas, others)), after);
      unsigned meant = 0;
      for (const conjunction& each : choices_.of(schemas)) {
        out_.work.charge(4 * (each.size() + 1));
        if (const auto listed = choices_.listed_values(each))
          for (const json::value* value : *listed)
            meant |= type_of(*value);
        else
          meant |= reader_.meant_types(each);
      }
      if (syntax.raw_strings && (meant & types::string) != 0)
        out_.skip(syntax.string_end(add_raw_string(syntax.before_string(named), schemas, meant)),
                  after);
      return after;
    };
    const member_syntax members{true, [](node_id node) { return node; }, syntax.separator,
                                syntax.before_key, after_key};
    for (const conjunction& choice :
         choices_.of({document_.root(), schema_of_types(types::object)})) {
      if (choices_.listed_values(choice))
        document_.give_up(choice.front(), {},
                          "lists whole objects, which this model's calls cannot be held to");
      add_members(reader_, choices_, writer_, choice, members, from, to);
    }
  }

private:
  const std::vector<rule>& rules_for(const conjunction& schemas, unsigned allowed) {
    const auto [slot, added] = by_schemas_.try_emplace({allowed, schemas});
    if (added) {
      std::set<rule> rules;
      for (const conjunction& choice : choices_.of(schemas)) {
        const auto [known, is_new] = by_choice_.try_emplace({allowed, choice});
        if (is_new)
          known->second = rules_of_choice(choice, allowed);
        rules.insert(known->second.begin(), known->second.end());
      }
      slot->second.assign(rules.begin(), rules.end());
    }
    return slot->second;
  }

  std::vector<rule> rules_of_choice(const conjunction& choice, unsigned allowed) {
    out_.work.charge(32 * (choice.size() + 1));
    if (auto listed = choices_.listed_values(choice)) {
      std::erase_if(*listed, [allowed](schema each) { return (type_of(*each) & allowed) == 0; });
      return listed->empty() ? std::vector<rule>() : std::vector{writer_.listed(*listed)};
    }
    allowed &= reader_.meant_types(choice);
    static const std::array<json::value, 3> words{nullptr, false, true};
    std::vector<rule> rules;
    if ((allowed & types::null) != 0)
      rules.push_back(writer_.listed({words.data()}));
    if ((allowed & types::boolean) != 0)
      rules.push_back(writer_.listed({&words[1], &words[2]}));
    if ((allowed & types::number) != 0)
      rules.push_back(scalar_rule(choice, [&](const conjunction& schemas) {
        number_demands demands = reader_.number_demands_of(schemas);
        demands.integer = (allowed & types::fraction) == 0;
        demands.fraction = (allowed & types::integer) == 0;
        return writer_.number(demands);
      }));
    if ((allowed & types::string) != 0)
      rules.push_back(scalar_rule(choice, [this](const conjunction& schemas) {
        const auto [demands, max_length] = reader_.string_demands_of(schemas);
        return writer_.strings.quoted(demands, max_length);
      }));
    for (const unsigned type : {types::array, types::object})
      if ((allowed & type) != 0)
        rules.push_back(container(type, choice));
    return rules;
  }

  /// Makes the rule of a choice's numbers or strings. If that is too complex, a relaxed schema gets
  /// the rule of all of them.
  template <class Make>
  rule scalar_rule(const conjunction& choice, Make make) {
    try {
      return make(choice);
    } catch (const refusal& reason) {
      document_.give_up(choice.empty() ? document_.root() : choice.front(), {}, reason.what());
    }
    return make({});
  }

  /// A string must not look like a value of another of the `meant` types. It would be read as one,
  /// and so escape that type's schema.
  node_id add_raw_string(node_id from, const conjunction& schemas, unsigned meant) {
    const node_id after = out_.add_node();
    const auto is_misread = [meant](std::string_view text) {
      json::error_code error;
      const json::value read = json::parse(text, error);
      const unsigned type = text == "True" || text == "False" || read.is_bool() ? types::boolean
                            : read.is_number()                                  ? types::number
                            : read.is_array()                                   ? types::array
                            : read.is_object()                                  ? types::object
                                                                                : 0U;
      return meant != types::all && (meant & type) != 0;
    };
    for (const conjunction& choice : choices_.of(schemas)) {
      out_.work.charge(32 * (choice.size() + 1));
      if (const auto listed = choices_.listed_values(choice)) {
        std::vector<std::string> texts;
        for (const json::value* each : *listed)
          if (each->is_string() && writer_.strings.can_write(each->get_string()) &&
              !is_misread(each->get_string()))
            texts.emplace_back(each->get_string());
        if (std::erase(texts, "") > 0)
          out_.skip(from, after);
        out_.call(from, writer_.literals(texts), after);
      } else if ((reader_.meant_types(choice) & types::string) != 0) {
        const auto make = [&](const conjunction& demanded) {
          auto [demands, max_length] = reader_.string_demands_of(demanded);
          for (const auto& [type, look] :
               {std::pair<unsigned, const char*>{types::array, R"(^\[)"},
                {types::object, R"(^\{)"},
                {types::number, R"(^-?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?$)"},
                {types::boolean, "^([Tt]rue|[Ff]alse)$"}})
            if (meant != types::all && (meant & type) != 0)
              demands.patterns.push_back(opposite_pattern(look));
          if (writer_.strings.admits(demands, max_length, ""))
            out_.skip(from, after);
          return writer_.strings.raw(demands, max_length);
        };
        out_.call(from, scalar_rule(choice, make), after);
      }
    }
    return after;
  }

  /// An array's budget is the items that it may have after those that are written out one by one.
  rule container(unsigned type, const conjunction& choice) {
    const auto [slot, added] = containers_.try_emplace({type, choice});
    if (added) {
      slot->second.entry = out_.add_node();
      const std::uint32_t most = counts_of(choice, "minItems", "maxItems").most;
      if (type == types::array && most != unlimited)
        slot->second.budget = most - unrolled_items(choice);
      unwritten_.push_back(&*slot);
    }
    return slot->second;
  }

  static std::uint32_t unrolled_items(const conjunction& choice) {
    const count_range count = counts_of(choice, "minItems", "maxItems");
    return std::min(std::max({count.least, 1U, tuple_size(choice)}), count.most);
  }

  node_id add_closing(std::string_view bracket) {
    const node_id closing = out_.add_node();
    out_.text(writer_.add_blank(closing), bracket, exit_node);
    return closing;
  }

  void write_array(const conjunction& choice, node_id entry) {
    const count_range count = counts_of(choice, "minItems", "maxItems");
    const node_id closing = add_closing("]");
    node_id after = out_.text(entry, "[");
    if (const auto unique = std::ranges::find_if(choice, has_unique_items);
        unique != choice.end() && count.most > 1) {
      if (const auto values = few_item_values(choice))
        return write_unique_items(*values, count, after, closing);
      document_.give_up(*unique, "uniqueItems",
                        fmt::format("is supported only where the items are among at most {} "
                                    "listed values",
                                    most_unique_values));
    }
    const std::uint32_t unrolled = unrolled_items(choice);
    for (std::uint32_t index = 0;; ++index) {
      out_.work.charge(4 * choice.size());
      if (index >= count.least)
        out_.skip(after, closing);
      if (index == unrolled)
        break;
      after = add_value(writer_.add_blank(index == 0 ? after : out_.text(after, ",")),
                        reader_.item_schemas(choice, index));
    }
    const node_id comma = out_.add_node();
    out_.add(after, {edge_kind::bytes, comma, ',', ',', 1});
    out_.skip(add_value(writer_.add_blank(comma), reader_.item_schemas(choice, unrolled)), after);
  }

  /// The rules of the values that every item is among, if those are listed and few.
  std::optional<std::vector<rule>> few_item_values(const conjunction& choice) {
    value_list values;
    for (const conjunction& each : choices_.of(reader_.item_schemas(choice, 0))) {
      const auto listed = choices_.listed_values(each);
      if (!listed)
        return std::nullopt;
      for (const json::value* value : *listed)
        values.emplace(canonical_text(*value), value);
    }
    if (tuple_size(choice) > 0 || values.size() > most_unique_values)
      return std::nullopt;
    std::vector<rule> rules;
    rules.reserve(values.size());
    for (const auto& [text, value] : values)
      rules.push_back(writer_.listed({value}));
    return rules;
  }

  /// There is a node for each set of the values, as bits.
  void write_unique_items(const std::vector<rule>& values, count_range count, node_id opened,
                          node_id closing) {
    std::vector<node_id> after(std::size_t{1} << values.size(), opened);
    std::generate(after.begin() + 1, after.end(), [this] { return out_.add_node(); });
    for (unsigned set = 0; set < after.size(); ++set) {
      if (count.contains(std::popcount(set)))
        out_.skip(after[set], closing);
      const node_id before = writer_.add_blank(set == 0 ? opened : out_.text(after[set], ","));
      for (unsigned index = 0; index < values.size(); ++index)
        if (const unsigned grown = set | 1U << index; grown != set)
          out_.call(before, values[index], after[grown]);
    }
  }

  void write_object(const conjunction& choice, node_id entry) {
    const member_syntax syntax{
        writer_.has_bare_keys(), [this](node_id from) { return writer_.add_blank(from); },
        [this](node_id from) { return writer_.add_blank(out_.text(from, ",")); },
        [](node_id from) { return from; },
        [this](node_id named, const conjunction& schemas) {
          return add_value(writer_.add_colon(named), schemas);
        }};
    const node_id closing = add_closing("}");
    add_members(reader_, choices_, writer_, choice, syntax, out_.text(entry, "{"), closing);
  }

  /// A set of types, and schemas.
  using typed = std::pair<unsigned, conjunction>;

  value_writer& writer_;
  grammar_builder& out_;
  const schema_document& document_;
  schema_reader reader_;
  schema_choices choices_;
  std::map<typed, std::vector<rule>> by_schemas_;
  std::map<typed, std::vector<rule>> by_choice_;
  std::map<typed, rule> containers_;
  std::vector<const std::pair<const typed, rule>*> unwritten_;
};

} // namespace

void add_values(value_writer& writer, const schema_document& document, unsigned allowed,
                node_id from, node_id to) {
  conjunction schemas{document.root()};
  if (allowed != types::all)
    schemas.push_back(schema_of_types(allowed));
  compiler job(writer, document);
  job.compile([&] { writer.out.skip(job.add_value(from, schemas), to); });
}

void add_arguments(value_writer& writer, const schema_document& document,
                   const argument_syntax& syntax, node_id from, node_id to) {
  compiler job(writer, document);
  job.compile([&] { job.add_arguments(syntax, from, to); });
}

} // namespace troupe::shaping
