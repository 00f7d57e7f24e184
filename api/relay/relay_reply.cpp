#include "api/relay/relay_reply.hpp"

#include "api/api_error.hpp"
#include "base/utf8.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace troupe {
namespace {

namespace json = boost::json;

/// The server-sent event that ends a broken stream, in the protocol of the route `path`. An SDK
/// skips another protocol's, and a cut reply would then look whole.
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
    event["error"] = json::parse(openai_error(error)).at("error");
  } else {
    return "data: " + openai_error(error) + "\n\n";
  }
  return "event: error\ndata: " + serialize(event) + "\n\n";
}

class relay_reply final : public relay_sink {
public:
  relay_reply(std::shared_ptr<net::http_exchange> client, std::string path, error_shape errors)
      : client_(std::move(client)), path_(std::move(path)), errors_(errors) {}

  bool stream(std::string events, std::uint32_t total) override {
    events_ = total;
    return client_->stream(std::move(events), false);
  }
  void end_stream() override { client_->stream({}, true); }
  void respond(net::outgoing_response response) override { client_->respond(std::move(response)); }

  void fail(const request_failure& failure) override {
    // After the headers, only an event can say so: clients take a bare end as success.
    if (events_)
      client_->stream(error_event(path_, api_error(failure), *events_), true);
    else
      client_->respond(api_error(failure).response(errors_));
  }

private:
  std::shared_ptr<net::http_exchange> client_;
  std::string path_;
  error_shape errors_;
  /// The number of events sent, once the stream has begun.
  std::optional<std::uint32_t> events_;
};

} // namespace

api_action relay(api_call& call, const json_fields&, const served_model&) {
  net::incoming_request& request = call.request;
  return submit_relay{call.ticket.id, request.path, std::move(request.body),
                      make_relay_reply(call.client, request.path, call.errors), request.label};
}

std::shared_ptr<relay_sink> make_relay_reply(std::shared_ptr<net::http_exchange> client,
                                             std::string path, error_shape errors) {
  return std::make_shared<relay_reply>(std::move(client), std::move(path), errors);
}

} // namespace troupe
