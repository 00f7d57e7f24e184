#include "api/openai/models.hpp"

#include "api/directory.hpp"

#include <boost/json/serialize.hpp>

namespace troupe {
namespace {

namespace json = boost::json;

json::object model_entry(std::string_view name, const directory& known) {
  const std::uint32_t context = known.context_of(name);
  return {{"id", name},
          {"object", "model"},
          {"created", known.created()},
          {"owned_by", "troupe"},
          {"max_model_len", context != 0 ? json::value(context) : nullptr}};
}

} // namespace

api_action list_models(api_call& call) {
  json::array models;
  for (const std::string& name : call.known.listed_names(false))
    models.push_back(model_entry(name, call.known));
  return net::outgoing_response{
      200, serialize(json::object{{"object", "list"}, {"data", std::move(models)}})};
}

api_action show_model(api_call& call) {
  return net::outgoing_response{
      200, serialize(model_entry(call.known.full_name(call.name), call.known))};
}

} // namespace troupe
