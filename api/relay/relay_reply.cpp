#include "api/relay/relay_reply.hpp"

#include "base/utf8.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace troupe {

namespace json = boost::json;

std::string error_event(std::string_view path, const api_error& error,
                        std::uint32_t events_before) {
  const std::string message = to_valid_utf8(error.what());
  json::object event{{"type", "error"}};
  if (path == "/v1/messages") {
    event["error"] = {{"type", "api_error"}, {"message", message}};
  } else if (path == "/v1/responses") {
    event.insert({{"code", error.code},
                  {"message", message},
                  {"param", nullptr},
                  {"sequence_number", events_before}});
    // OpenAI's SDKs raise an exception only for an event that has this.
    event["error"] = json::parse(error.body()).at("error");
  } else {
    return "data: " + error.body() + "\n\n";
  }
  return "event: error\ndata: " + serialize(event) + "\n\n";
}

} // namespace troupe
