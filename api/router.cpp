#include "api/router.hpp"

#include "api/directory.hpp"
#include "api/parse_body.hpp"
#include "api/relay/relay_reply.hpp"
#include "api/request_path.hpp"
#include "api/responses/stored_state.hpp"
#include "api/routes.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/percent_encoding.hpp"

namespace troupe {
namespace {

/// Relays a request on a route that Troupe lacks to its upstream engine, whose node knows which
/// routes are allowed.
api_action without_route(api_call& call) {
  if (call.request.method == "POST" && is_plain_path(call.request.path)) {
    try {
      const boost::json::value content = parse_body(call.request.body);
      const json_fields body(content, "");
      std::string model = call.known.full_name(body.required_text("model"));
      if (call.known.is_upstream(model)) {
        call.service = std::move(model);
        return relay(call, body, call.known.find(call.service));
      }
      call.known.refuse_if_awaited(model);
    } catch (const invalid_input&) { // NOLINT(bugprone-empty-catch): the route is the first fault.
    }
  }
  refuse_stored_route(call.request.path);
  throw api_error(404,
                  fmt::format("There is no route {:.200}. The API is under /v1: models, "
                              "completions, chat/completions, responses, messages and embeddings.",
                              call.request.path),
                  "", "unknown_url");
}

api_action handle(const http_route& matched, api_call& call) {
  if (matched.method == call.request.method) {
    call.name = percent_decoded(matched.name_in(call.request.path));
    return matched.handle(call);
  }
  auto refusal = api_error(405, fmt::format("This route takes only {}.", matched.method))
                     .response(call.errors);
  refusal.headers.emplace_back("Allow", matched.method);
  return refusal;
}

/// Makes the refusal of a request, and logs it. The message is left out of the log, since it may
/// quote the prompt.
routing refuse(const api_call& call, const api_error& error) {
  routing refusal{call.service, error.response(call.errors)};
  if (call.request.method != "POST")
    return refusal;
  refusal.refused = outcome_of_status(error.status);
  log_request(error.status == 500 ? spdlog::level::err : spdlog::level::info, call.request.label,
              "{:.100} refused with {}{}{}", call.request.path, error.status,
              error.code.empty() ? "" : " ", error.code);
  return refusal;
}

} // namespace

routing route_request(const directory& known, net::incoming_request request,
                      std::shared_ptr<net::http_exchange> client, request_ticket ticket) {
  request.path = tidy_path(request.path);
  const http_route* matched = find_route(request.path);
  const error_shape errors = errors_at(request.path);
  api_call call{known, std::move(request), std::move(client), ticket, errors};
  try {
    api_action action = matched != nullptr ? handle(*matched, call) : without_route(call);
    return {std::move(call.service), std::move(action)};
  } catch (const api_error& error) {
    return refuse(call, error);
  } catch (const invalid_input& error) {
    return refuse(call, api_error(400, error.what(), error.field()));
  } catch (const std::exception& error) {
    // Were this to end the gateway, repeating one request could use up its restarts.
    return refuse(call, api_error(500, error.what(), "", "internal_error"));
  }
}

} // namespace troupe
