#include "api/openai/offered_tools.hpp"

#include "text/markup/markers.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::size_t max_tools_bytes = 1 << 20;

tool read_tool(const json_fields& function) {
  const std::string_view name = function.required_text("name");
  if (name.empty() || name.size() > max_tool_name_bytes ||
      !std::ranges::all_of(name, fits_tool_name))
    function.refuse("name", fmt::format("must be 1 to {} letters, digits or any of _-.:/",
                                        max_tool_name_bytes));
  const bool takes_arguments = !function.object("parameters").values().empty();
  return {std::string(name), takes_arguments ? function.find("parameters") : nullptr,
          function.path_of("parameters"), function.flag("strict", false)};
}

json::object definition_of(const json_fields& function) {
  json::object given;
  for (const auto& field : function.values())
    if (field.key() == "description" ? function.text("description").has_value()
                                     : !field.value().is_null())
      given[field.key()] = field.value();
  return {{"type", "function"}, {"function", std::move(given)}};
}

void apply_choice(const json_fields& body, offered_tools& offer) {
  const json::value* choice = body.find("tool_choice");
  if (choice == nullptr || *choice == "auto")
    return;
  if (*choice == "none") {
    offer = {};
    return;
  }
  if (*choice != "required" && !choice->is_object())
    body.refuse("tool_choice", "must be none, auto, required or an object that names a function");
  if (offer.callable.empty())
    body.refuse("tool_choice", "needs at least one entry in 'tools'");
  offer.must_call = true;
  if (!choice->is_object())
    return;
  const json_fields function = read_function(body.object("tool_choice"));
  const std::string_view name = function.required_text("name");
  std::erase_if(offer.callable, [name](const tool& each) { return each.name != name; });
  if (offer.callable.empty())
    function.refuse("name", fmt::format("is {:.128}, which is not in 'tools'", name));
  offer.several_calls = false;
}

} // namespace

json_fields read_function(const json_fields& entry) {
  if (const std::string_view type = entry.text("type").value_or("function"); type != "function")
    entry.refuse("type", fmt::format("is {:.40}, but only function is supported", type));
  if (entry.find("function") == nullptr)
    entry.refuse("function", "is required");
  return entry.object("function");
}

offered_tools read_offered_tools(const json_fields& body) {
  offered_tools offer{.several_calls = body.flag("parallel_tool_calls", true)};
  const json::array& entries = body.list("tools", max_tools);
  if (!entries.empty() && serialize(entries).size() > max_tools_bytes)
    body.refuse("tools", fmt::format("must come to at most {} bytes of JSON", max_tools_bytes));
  std::set<std::string> names;
  for (const json::value& entry : entries) {
    const json_fields function = read_function({entry, fmt::format("tools[{}]", names.size())});
    offer.callable.push_back(read_tool(function));
    offer.definitions.push_back(definition_of(function));
    if (const auto [name, is_new] = names.insert(offer.callable.back().name); !is_new)
      function.refuse("name", fmt::format("is {}, as is that of an earlier tool", *name));
  }
  apply_choice(body, offer);
  return offer;
}

} // namespace troupe
