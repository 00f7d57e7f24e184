#include "text/grammar/schema_rules.hpp"

#include "text/grammar/formats.hpp"
#include "text/grammar/schema_choices.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::shaping {
namespace {

namespace json = boost::json;

/// The limit on optional properties. Any of them may come next, so each is followed at once.
constexpr std::size_t most_optional_properties = 5000;

/// The values of `keyword` in those schemas that have it.
conjunction gather(const conjunction& choice, std::string_view keyword) {
  conjunction found;
  for (const schema each : choice)
    if (const json::value* value = find_keyword(each, keyword))
      found.push_back(value);
  return found;
}

bool has_any(const conjunction& choice, std::initializer_list<std::string_view> keywords) {
  return std::ranges::any_of(keywords,
                             [&](std::string_view each) { return !gather(choice, each).empty(); });
}

struct count_range {
  std::uint32_t least = 0;
  std::uint32_t most = unlimited;
};

count_range counts_of(const conjunction& choice, std::string_view least, std::string_view most) {
  const auto count = [](const json::value* number) {
    return static_cast<std::uint32_t>(std::min<long double>(number_of(*number), unlimited));
  };
  count_range range;
  for (const json::value* number : gather(choice, least))
    range.least = std::max(range.least, count(number));
  for (const json::value* number : gather(choice, most))
    range.most = std::min(range.most, count(number));
  return range;
}

/// The schemas of an array's first items, in either spelling.
const json::array* tuple_of(schema owner) {
  const json::value* listed = find_keyword(owner, "prefixItems");
  if (listed == nullptr)
    listed = find_keyword(owner, "items");
  return listed != nullptr ? listed->if_array() : nullptr;
}

conjunction item_schemas(const conjunction& choice, std::size_t index) {
  conjunction found;
  for (const schema each : choice) {
    const json::array* tuple = tuple_of(each);
    schema item = find_keyword(each, "items");
    if (tuple != nullptr && index < tuple->size())
      item = &(*tuple)[index];
    else if (item != nullptr && item->is_array())
      item = find_keyword(each, "additionalItems");
    if (item != nullptr)
      found.push_back(item);
  }
  return found;
}

class compiler {
public:
  compiler(json_parts& parts, const schema_document& document)
      : parts_(parts), out_(parts.out), document_(document), choices_(document, parts.out.work) {}

  std::vector<rule> compile(const conjunction& schemas) {
    try {
      std::vector<rule> whole = rules_for(schemas);
      // Containers wait their turn, so that they may hold themselves.
      while (!unwritten_.empty()) {
        const auto& [key, entry] = *unwritten_.back();
        unwritten_.pop_back();
        if (key.first == types::object)
          write_object(key.second, entry.entry);
        else
          write_array(key.second, entry.entry);
      }
      choices_.check_exclusive_choices();
      return whole;
    } catch (const refusal& reason) {
      document_.refuse(document_.root(), {}, reason.what());
    }
  }

private:
  /// Runs `action`, and puts the keyword's path before a refusal.
  template <class Action>
  auto at(const conjunction& choice, std::string_view keyword, Action action) {
    try {
      return action();
    } catch (const refusal& reason) {
      document_.refuse(choice.empty() ? document_.root() : choice.front(), keyword, reason.what());
    }
  }

  const std::vector<rule>& rules_for(const conjunction& schemas) {
    const auto [slot, added] = by_schemas_.try_emplace(schemas);
    if (added) {
      std::set<rule> rules;
      for (const conjunction& choice : choices_.of(schemas)) {
        const auto [known, is_new] = by_choice_.try_emplace(choice);
        if (is_new)
          known->second = rules_of_choice(choice, {});
        rules.insert(known->second.begin(), known->second.end());
      }
      slot->second.assign(rules.begin(), rules.end());
    }
    return slot->second;
  }

  std::vector<rule> rules_of_choice(const conjunction& choice,
                                    const std::vector<std::string>& excluded_strings) {
    out_.work.charge(32 * (choice.size() + 1));
    if (const std::optional<value_list> listed = choices_.listed_values(choice)) {
      std::vector<std::string> texts;
      for (const auto& [text, value] : *listed)
        if (admits(choice, *value, excluded_strings))
          texts.push_back(text);
      return {literals(texts)};
    }
    unsigned allowed = types_of(choice);
    // Any other value would be valid too, but is not what the author means.
    if (allowed == types::all && has_any(choice, {"properties"}))
      allowed = types::object;
    else if (allowed == types::all && has_any(choice, {"items", "prefixItems"}))
      allowed = types::array;

    std::vector<rule> rules;
    if ((allowed & types::null) != 0)
      rules.push_back(literals({"null"}));
    if ((allowed & types::boolean) != 0)
      rules.push_back(literals({"false", "true"}));
    if ((allowed & types::integer) != 0)
      rules.push_back(number(choice, (allowed & types::fraction) == 0));
    if ((allowed & types::string) != 0) {
      const auto wanted = string_demands_of(choice, excluded_strings);
      rules.push_back(
          at(choice, {}, [&] { return parts_.strings.rule_for(wanted.first, wanted.second); }));
    }
    for (const unsigned type : {types::array, types::object})
      if ((allowed & type) != 0)
        rules.push_back(container(type, choice));
    return rules;
  }

  /// Whether a value fits, by every keyword but `enum` and `const`.
  bool admits(const conjunction& choice, const json::value& value,
              const std::vector<std::string>& excluded_strings = {}) {
    out_.work.charge(8 * choice.size());
    if ((type_of(value) & types_of(choice)) == 0)
      return false;
    if (value.is_number())
      return number_demands_of(choice).admits(number_of(value));
    if (value.is_string()) {
      const auto wanted = string_demands_of(choice, excluded_strings);
      return at(choice, {}, [&] {
        return parts_.strings.admits(wanted.first, wanted.second, value.get_string());
      });
    }
    if ((value.is_array() && has_any(choice, {"items", "prefixItems", "minItems", "maxItems"})) ||
        (value.is_object() &&
         has_any(choice, {"properties", "required", "additionalProperties", "propertyNames"})))
      document_.refuse(choice.front(), {},
                       "lists arrays or objects in 'enum' or 'const' and also describes their "
                       "contents, which is not supported");
    return true;
  }

  rule literals(const std::vector<std::string>& texts) {
    const auto [slot, added] = parts_.literals.try_emplace(texts);
    if (added)
      slot->second = out_.one_of(texts);
    return slot->second;
  }

  number_demands number_demands_of(const conjunction& choice) {
    number_demands demands;
    for (const schema each : choice) {
      const auto read = [&](const char* inclusive, const char* exclusive, auto tighten) {
        // Draft 4 has a flag where later drafts have a second bound.
        const json::value* strict = find_keyword(each, exclusive);
        if (const json::value* bound = find_keyword(each, inclusive))
          (demands.*
           tighten)({number_of(*bound), strict != nullptr && *strict == json::value(true)});
        if (strict != nullptr && strict->is_number())
          (demands.*tighten)({number_of(*strict), true});
      };
      read("minimum", "exclusiveMinimum", &number_demands::at_least);
      read("maximum", "exclusiveMaximum", &number_demands::at_most);
      if (const json::value* step = find_keyword(each, "multipleOf")) {
        if (demands.multiple_of.value_or(number_of(*step)) != number_of(*step))
          document_.refuse(each, "multipleOf", "cannot be combined with another");
        demands.multiple_of = number_of(*step);
      }
    }
    return demands;
  }

  rule number(const conjunction& choice, bool integer) {
    number_demands demands = number_demands_of(choice);
    demands.integer = integer;
    const auto [slot, added] = parts_.numbers.try_emplace(demands);
    if (added)
      slot->second = at(choice, {}, [&] { return add_number_rule(out_, demands); });
    return slot->second;
  }

  /// Returns what a string must be, and its greatest length.
  std::pair<string_demands, std::uint32_t>
  string_demands_of(const conjunction& choice, const std::vector<std::string>& excluded) {
    for (const std::string& each : excluded)
      out_.work.charge(1 + each.size() / 16);
    count_range length = counts_of(choice, "minLength", "maxLength");
    string_demands demands{{}, length.least, excluded};
    const bool has_pattern = has_any(choice, {"pattern"});
    for (const schema each : choice) {
      if (const json::value* pattern = find_keyword(each, "pattern")) {
        demands.patterns.emplace_back(pattern->get_string());
        if (valid_patterns_.insert(pattern->get_string()).second)
          at({each}, "pattern", [&] { parts_.strings.check_pattern(pattern->get_string()); });
      }
      for (const std::string_view keyword : {"format", "contentEncoding"}) {
        const json::value* name = find_keyword(each, keyword);
        if (name == nullptr)
          continue;
        if (const auto format = find_format(name->get_string(), has_pattern)) {
          demands.patterns.push_back(format->pattern);
          length.most = std::min(length.most, format->max_length);
        } else if (!has_pattern) { // Zod explains each of its own formats with a pattern.
          document_.refuse(each, keyword,
                           fmt::format("is {:.80}, which is not supported without a 'pattern'",
                                       json::serialize(*name)));
        }
      }
    }
    std::erase(demands.patterns, "");
    return {std::move(demands), length.most};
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
    std::uint32_t unrolled = std::max(count.least, 1U);
    for (const schema each : choice)
      if (const json::array* tuple = tuple_of(each))
        unrolled = std::max(unrolled, static_cast<std::uint32_t>(tuple->size()));
    return std::min(unrolled, count.most);
  }

  /// Adds a value that follows one of `rules`, and returns the node after it.
  node_id add_value(node_id from, const std::vector<rule>& rules) {
    const node_id after = out_.add_node();
    for (const rule each : rules)
      out_.call(from, each, after);
    return after;
  }

  node_id add_closing(std::string_view bracket) {
    const node_id closing = out_.add_node();
    out_.text(out_.whitespace(closing), bracket, exit_node);
    return closing;
  }

  void write_array(const conjunction& choice, node_id entry) {
    const std::uint32_t least = counts_of(choice, "minItems", "maxItems").least;
    const std::uint32_t unrolled = unrolled_items(choice);
    const node_id closing = add_closing("]");
    node_id after = out_.text(entry, "[");
    for (std::uint32_t index = 0;; ++index) {
      out_.work.charge(4 * choice.size());
      if (index >= least)
        out_.skip(after, closing);
      if (index == unrolled)
        break;
      after = add_value(out_.whitespace(index == 0 ? after : out_.text(after, ",")),
                        rules_for(item_schemas(choice, index)));
    }
    const node_id comma = out_.add_node();
    out_.add(after, {edge_kind::bytes, comma, ',', ',', 1});
    out_.skip(add_value(out_.whitespace(comma), rules_for(item_schemas(choice, unrolled))), after);
  }

  /// Adds what follows a property's name, and returns the node after it.
  node_id add_property_value(node_id named, const conjunction& schemas) {
    const node_id value = out_.text(named, ":");
    out_.text(named, ": ", value);
    return add_value(value, rules_for(schemas));
  }

  /// Properties come in the schema's order, and any others after them.
  void write_object(const conjunction& choice, node_id entry) {
    std::vector<std::string> names;
    std::set<std::string_view> seen;
    const auto declare = [&](std::string_view name) {
      out_.work.charge(8 * choice.size() + name.size());
      if (seen.insert(name).second)
        names.emplace_back(name);
    };
    for (const json::value* declared : gather(choice, "properties"))
      for (const auto& member : declared->get_object())
        declare(member.key());
    const std::vector<std::string_view> listed = choices_.required_names(choice);
    std::ranges::for_each(listed, declare);
    std::set<std::string_view> required(listed.begin(), listed.end());
    if (names.size() - required.size() > most_optional_properties)
      document_.refuse(choice.front(), {},
                       fmt::format("has more than the limit of {} optional properties",
                                   most_optional_properties));
    conjunction name_schemas = gather(choice, "propertyNames");
    name_schemas.push_back(schema_of_type("string"));
    const std::vector<conjunction> name_choices = choices_.of(name_schemas);

    const node_id closing = add_closing("}");
    const auto go_on = [&](node_id after, std::string_view separator) {
      if (required.empty())
        out_.skip(after, closing);
      return out_.whitespace(out_.text(after, separator));
    };
    node_id before = go_on(out_.text(entry, "{"), "");
    for (const std::string& name : names) {
      const node_id named = out_.add_node();
      if (name_schemas.size() == 1 || is_allowed_name(name_choices, name))
        out_.text(before, json::serialize(json::string_view(name)), named);
      const bool optional = required.erase(name) == 0;
      const node_id next = go_on(add_property_value(named, property_schemas(choice, name)), ",");
      if (optional)
        out_.skip(before, next);
      before = next;
    }

    // Unless the schema invites others, a model is kept to the properties that it lists.
    const conjunction others = gather(choice, "additionalProperties");
    if ((others.empty() && has_any(choice, {"properties"})) || rules_for(others).empty())
      return;
    const node_id named = out_.add_node();
    for (const conjunction& name_choice : name_choices)
      for (const rule each : rules_of_choice(name_choice, names))
        out_.call(before, each, named);
    out_.skip(go_on(add_property_value(named, others), ","), before);
  }

  bool is_allowed_name(const std::vector<conjunction>& name_choices, const std::string& name) {
    const json::value value = json::string_view(name);
    return std::ranges::any_of(name_choices, [&](const conjunction& choice) {
      const std::optional<value_list> listed = choices_.listed_values(choice);
      return (!listed || listed->contains(literal_text(value))) && admits(choice, value);
    });
  }

  using container_table = std::map<std::pair<unsigned, conjunction>, rule>;

  json_parts& parts_;
  grammar_builder& out_;
  const schema_document& document_;
  schema_choices choices_;
  std::map<conjunction, std::vector<rule>> by_schemas_;
  std::map<conjunction, std::vector<rule>> by_choice_;
  container_table containers_;
  std::vector<const container_table::value_type*> unwritten_;
  std::set<std::string_view> valid_patterns_;
};

} // namespace

std::vector<rule> add_schema_rules(json_parts& parts, const schema_document& document,
                                   bool objects_only) {
  conjunction schemas{document.root()};
  if (objects_only)
    schemas.push_back(schema_of_type("object"));
  return compiler(parts, document).compile(schemas);
}

} // namespace troupe::shaping
