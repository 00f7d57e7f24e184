#include "api/router.hpp"

#include "api/api_error.hpp"
#include "api/dashboard/dashboard.hpp"
#include "api/functions/function_calls.hpp"
#include "api/monitoring/metrics_page.hpp"
#include "api/monitoring/status_page.hpp"
#include "api/openai/completion_writer.hpp"
#include "api/openai/embeddings.hpp"
#include "api/chat/render_chat.hpp"
#include "api/openai/unsupported_fields.hpp"
#include "api/request_path.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <fmt/core.h>

#include <charconv>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::string_view one_function = "/v1/services/";

/// Empty for a path that does not exist.
std::string_view method_for(std::string_view path) {
  if (path == "/v1/completions" || path == "/v1/chat/completions" || path == "/v1/embeddings" ||
      path == "/tokenize")
    return "POST";
  if (path.starts_with(one_function))
    return "POST";
  if (path == "/v1/models" || path.starts_with(one_model_path) || path == "/health" ||
      path == "/ready" || path == "/status" || path == "/metrics" || is_dashboard_path(path))
    return "GET";
  return "";
}

/// SDKs write the slash in a model's name as %2F.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (const char* next = text.begin(); next != text.end(); ++next) {
    unsigned char byte = 0;
    const bool escape = *next == '%' && text.end() - next > 2 &&
                        std::from_chars(next + 1, next + 3, byte, 16).ptr == next + 3;
    decoded += escape ? static_cast<char>(byte) : *next;
    next += escape ? 2 : 0;
  }
  return decoded;
}

json::object tokenize(const request_fields& body, const directory::model& model) {
  // Clients count texts that are too long in order to cut them.
  const std::uint32_t longest = std::max(model.context, 16384U);
  refuse_unsupported_fields(body);
  const bool chat = body.find("messages") != nullptr;
  if (chat == body.text("prompt").has_value())
    body.refuse("prompt", "or else 'messages' is required");
  const std::vector<token_id> tokens =
      chat ? read_chat(body, *model.card, longest)
           : read_prompts(body, *model.card, longest, overlong::count)[0].tokens;
  return {{"tokens", json::value_from(tokens)},
          {"count", tokens.size()},
          {"max_model_len", model.context}};
}

router::answered answer(net::http_exchange& client, const json::object& page) {
  client.respond({200, serialize(page)});
  return {};
}

} // namespace

router::outcome router::route(net::incoming_request request,
                              const std::shared_ptr<net::http_exchange>& client) {
  named_.clear();
  refused_.reset();
  request.path = tidy_path(request.path);
  try {
    const std::string_view method = method_for(request.path);
    if (method.empty() && is_for_upstream(request))
      return post(request, client);
    if (method.empty())
      throw api_error(404,
                      fmt::format("There is no route {:.200}. The OpenAI API is under /v1: models, "
                                  "completions, chat/completions and embeddings.",
                                  request.path),
                      "", "unknown_url");
    if (method == request.method && request.path.starts_with(one_function))
      return call_function(request, client);
    if (method == request.method)
      return method == "GET" ? get(request.path, *client) : post(request, client);
    auto refusal = api_error(405, fmt::format("This route takes only {}.", method)).response();
    refusal.headers.emplace_back("Allow", method);
    client->respond(std::move(refusal));
  } catch (const api_error& error) {
    refuse(request, error, *client);
  } catch (const invalid_input& error) {
    refuse(request, api_error(400, error.what(), error.field()), *client);
  } catch (const std::exception& error) {
    // Were this to end the gateway, repeating one request could use up its restarts.
    refuse(request, api_error(500, error.what(), "", "internal_error"), *client);
  }
  return answered{};
}

router router::fork() {
  router forked(last_id_++, random_());
  forked.known_ = known_;
  return forked;
}

void router::join(const router& forked) {
  if (forked.refused_)
    known_.count_refusal(forked.named_, *forked.refused_);
}

/// The message is not logged, since it may quote the prompt.
void router::refuse(const net::incoming_request& request, const api_error& error,
                    net::http_exchange& client) {
  client.respond(error.response());
  if (request.method != "POST")
    return;
  refused_ = error.outcome();
  known_.count_refusal(named_, *refused_);
  log_request(error.status == 500 ? spdlog::level::err : spdlog::level::info, request.label,
              "{:.100} refused with {}{}{}", request.path, error.status,
              error.code.empty() ? "" : " ", error.code);
}

std::optional<router::wants_batch> router::route(const std::shared_ptr<direct_request>& caller) {
  function_call call = caller->take_call();
  try {
    std::vector<batch_item> items;
    if (call.raw)
      items = take_items(call, known_.find_function(call.service));
    else
      known_.require_usable(call.service);
    if (!items.empty())
      return wants_batch{call.service, {++last_id_, std::move(items), caller, call.deadline}};
    caller->finish({}, false);
  } catch (const api_error& error) {
    caller->refuse(error);
  } catch (const invalid_input& error) {
    caller->refuse(api_error(400, error.what()));
  }
  return std::nullopt;
}

router::wants_batch router::call_function(net::incoming_request& request,
                                          const std::shared_ptr<net::http_exchange>& client) {
  const std::string name =
      percent_decoded(std::string_view(request.path).substr(one_function.size()));
  named_ = name;
  const service_state& function = known_.find_function(name);
  auto [call, reply] = read_function_call(name, function, request, client);
  return {name, {++last_id_, take_items(call, function), std::move(reply), {}, request.label}};
}

router::outcome router::get(std::string_view path, net::http_exchange& client) const {
  if (path == "/status" || path == "/metrics")
    return wants_report{path == "/metrics"};
  if (is_dashboard_path(path)) {
    client.respond(dashboard_response(path));
    return answered{};
  }
  if (path == "/v1/models")
    return answer(client, known_.model_list());
  if (path.starts_with(one_model_path))
    return answer(client, known_.model_entry(known_.full_name(
                              percent_decoded(path.substr(one_model_path.size())))));
  if (path == "/ready")
    if (const std::string reason = known_.why_not_ready(); !reason.empty())
      throw api_error(503, reason, "", "not_ready", std::chrono::seconds(1));
  return answer(client, json::object{{"status", "ok"}});
}

/// An engine may have routes that Troupe lacks. Its own node knows which of them are relayed.
bool router::is_for_upstream(const net::incoming_request& request) const {
  if (request.method != "POST" || !is_plain_path(request.path))
    return false;
  try {
    const json::value content = parse_body(request.body);
    return known_.is_upstream(known_.full_name(request_fields(content, "").required_text("model")));
  } catch (const invalid_input&) {
    return false;
  }
}

router::outcome router::post(net::incoming_request& request,
                             const std::shared_ptr<net::http_exchange>& client) {
  const json::value content = parse_body(request.body);
  const request_fields body(content, "");
  const std::string service = known_.full_name(body.required_text("model"));
  named_ = service;
  const directory::model model = known_.find(service);
  if (!model.card && request.path == "/tokenize")
    body.refuse("model", "is served by an upstream engine, whose tokenizer Troupe does not have");
  if (!model.card)
    return wants_relay{service,
                       {++last_id_, request.path, std::move(request.body), client, request.label}};
  if (request.path == "/tokenize")
    return answer(*client, tokenize(body, model));
  if (request.path == "/v1/embeddings") {
    submit_batch batch = read_embedding_request(++last_id_, body, *model.card, model.context,
                                                model.truncates, client);
    batch.label = request.label;
    return wants_batch{service, std::move(batch)};
  }
  if (model.card->embedding_width != 0)
    body.refuse("model", "makes embeddings and writes no text; send its inputs to /v1/embeddings");
  auto [generation, format] = read_completion_request(
      body, request.path == "/v1/completions" ? endpoint::completions : endpoint::chat, *model.card,
      model.context, random_());
  return wants_generation{service,
                          {++last_id_, std::move(generation),
                           make_completion_reply(client, std::move(format), model.card, random_()),
                           request.label}};
}

void router::answer_report(wants_report wanted, net::http_exchange& client) const {
  if (wanted.as_metrics)
    client.respond(metrics_page(known_));
  else
    answer(client, status_page(known_));
}

} // namespace troupe
