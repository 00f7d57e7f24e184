#include "api/relay/relay_reply.hpp"

#include "api/api_error.hpp"
#include "api/relay/chat_bridge.hpp"
#include "api/relay/text_prefixes.hpp"

namespace troupe {
namespace {

class relay_reply final : public relay_sink {
public:
  relay_reply(std::shared_ptr<net::http_exchange> client, error_shape errors,
              std::shared_ptr<chat_bridge> bridge)
      : client_(std::move(client)), errors_(errors), bridge_(std::move(bridge)) {}

  bool stream(std::string events, std::uint32_t total) override {
    events_ = total;
    return client_->stream(std::move(events), false);
  }
  void end_stream() override { client_->stream({}, true); }
  void respond(net::outgoing_response response) override { client_->respond(std::move(response)); }

  void fail(const request_failure& failure) override {
    // After the headers, only an event can say so: clients take a bare end as success.
    if (events_ && bridge_ && bridge_->has_begun())
      client_->stream(bridge_->error_event(api_error(failure)), true);
    else if (events_)
      client_->stream(errors_.event(api_error(failure), *events_), true);
    else
      client_->respond(api_error(failure).response(errors_));
  }

private:
  std::shared_ptr<net::http_exchange> client_;
  error_shape errors_;
  std::shared_ptr<chat_bridge> bridge_;
  /// The number of events sent, once the stream has begun.
  std::optional<std::uint32_t> events_;
};

submit_relay submission_of(api_call& call, const json_fields& body,
                           std::shared_ptr<chat_bridge> bridge) {
  net::incoming_request& request = call.request;
  auto sink = make_relay_reply(call.client, call.errors, bridge);
  return {call.ticket.id, request.path,      std::move(request.body),          std::move(sink),
          request.label,  std::move(bridge), text_prefixes(request.path, body)};
}

} // namespace

api_action relay(api_call& call, const json_fields& body, const served_model&) {
  return submission_of(call, body, nullptr);
}

api_action relay_chat(chat_reader read, api_call& call, const json_fields& body,
                      const served_model& model) {
  return submission_of(call, body, std::make_shared<chat_bridge>(read, call, body, model));
}

std::shared_ptr<relay_sink> make_relay_reply(std::shared_ptr<net::http_exchange> client,
                                             error_shape errors,
                                             std::shared_ptr<chat_bridge> bridge) {
  return std::make_shared<relay_reply>(std::move(client), errors, std::move(bridge));
}

} // namespace troupe
