#include "api/functions/function_calls.hpp"

#include "api/api_error.hpp"
#include "api/directory.hpp"
#include "api/parse_body.hpp"
#include "base/base64.hpp"
#include "base/errors.hpp"
#include "base/utf8.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <strings.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::size_t max_function_inputs = 2048;
constexpr std::string_view raw_type = "application/octet-stream";

enum class reply_form : std::uint8_t { json_items, base64_items, one_raw_item };

class function_reply final : public batch_sink {
public:
  function_reply(std::shared_ptr<net::http_exchange> client, reply_form form)
      : client_(std::move(client)), form_(form) {}

  void fail(const request_failure& failure) override {
    client_->respond(api_error(failure).response());
  }

  void finish(std::vector<item_result> results, bool fallback) override {
    if (std::ranges::none_of(results, &std::string::empty, &item_result::failure)) {
      client_->respond(total_failure(results).response());
      return;
    }
    net::outgoing_response response =
        form_ == reply_form::one_raw_item
            ? net::outgoing_response{200, std::move(results.front().bytes), std::string(raw_type)}
            : net::outgoing_response{200, write(results, fallback)};
    if (fallback)
      response.headers.emplace_back("Troupe-Fallback", "true");
    client_->respond(std::move(response));
  }

private:
  static const char* code_of(const item_result& failed) {
    return failed.invalid ? "invalid_input" : "function_failed";
  }

  /// The error of a call whose items all failed. It is the client's fault only if every failure is.
  [[nodiscard]] api_error total_failure(const std::vector<item_result>& results) const {
    const auto shown = std::ranges::min_element(results, {}, &item_result::invalid);
    const std::string field = fmt::format("inputs[{}]", shown - results.begin());
    return {shown->invalid ? 400U : 500U,
            results.size() == 1 ? shown->failure
                                : fmt::format("All {} inputs failed. {}: {}", results.size(), field,
                                              shown->failure),
            form_ == reply_form::one_raw_item ? "" : field, code_of(*shown)};
  }

  [[nodiscard]] std::string write(const std::vector<item_result>& results, bool fallback) const {
    std::string outputs;
    json::array errors;
    for (std::size_t index = 0; index < results.size(); ++index) {
      const item_result& result = results[index];
      outputs += index == 0 ? "" : ",";
      if (!result.failure.empty()) {
        outputs += "null";
        errors.push_back(json::object{{"index", index},
                                      {"message", to_valid_utf8(result.failure)},
                                      {"code", code_of(result)}});
      } else if (form_ == reply_form::json_items) {
        outputs += result.bytes;
      } else {
        outputs.append("\"").append(to_base64(result.bytes)).append("\"");
      }
    }
    return fmt::format(R"({{"outputs":[{}],"errors":{},"fallback":{}}})", outputs,
                       serialize(errors), fallback);
  }

  std::shared_ptr<net::http_exchange> client_;
  reply_form form_;
};

json::value parse_with_hint(std::string_view body, bool takes_bytes) {
  try {
    return parse_body(body);
  } catch (const invalid_input& error) {
    if (!takes_bytes)
      throw;
    throw invalid_input(
        fmt::format("{} Send one raw item with 'Content-Type: {}'.", error.what(), raw_type));
  }
}

bool is_finite(const json::value& value) {
  if (const json::array* list = value.if_array())
    return std::ranges::all_of(*list, is_finite);
  if (const json::object* members = value.if_object())
    return std::ranges::all_of(*members, [](const auto& each) { return is_finite(each.value()); });
  return !value.is_double() || std::isfinite(value.get_double());
}

std::vector<std::string> read_inputs(std::string_view text, bool takes_bytes) {
  const json::value content = parse_with_hint(text, takes_bytes);
  const json_fields body(content, "");
  std::vector<std::string> items;
  for (const json::value& input : body.list("inputs", max_function_inputs)) {
    if (!takes_bytes) {
      if (!is_finite(input))
        body.refuse(fmt::format("inputs[{}]", items.size()), "holds a number that is too large");
      items.push_back(serialize(input));
      continue;
    }
    auto bytes = input.is_string() ? from_base64(std::string(input.get_string())) : std::nullopt;
    if (!bytes)
      body.refuse(fmt::format("inputs[{}]", items.size()),
                  "must be a string of standard base64, as this service takes bytes");
    items.push_back(std::move(*bytes));
  }
  if (items.empty())
    body.refuse("inputs", "must be a list of at least one item");
  return items;
}

/// Checks a call against its service, and gives each item its cost.
std::vector<batch_item> take_items(function_call& call, const service_state& function) {
  if (const bool takes_bytes = function.kind == service_kind::byte_function;
      call.raw != takes_bytes)
    throw invalid_input(
        fmt::format("'{}' takes {}.", call.service,
                    takes_bytes ? "troupe::bytes, not JSON" : "JSON, not troupe::bytes"));
  if (call.items.size() > max_function_inputs)
    throw invalid_input(fmt::format("A call may have at most {} inputs.", max_function_inputs));
  std::vector<batch_item> items;
  items.reserve(call.items.size());
  for (std::string& item : call.items) {
    if (item.size() > max_item_bytes)
      throw invalid_input(
          fmt::format("Input {} is larger than {}.", items.size(), format_size(max_item_bytes)));
    const std::uint32_t cost = function.item_cost ? function.item_cost(item) : 1;
    items.push_back({std::move(item), cost});
  }
  return items;
}

} // namespace

api_action call_function(api_call& call) {
  const service_state& function = call.known.find_function(call.service = call.name);
  const bool takes_bytes = function.kind == service_kind::byte_function;
  function_call asked{call.service, takes_bytes};
  reply_form form = takes_bytes ? reply_form::base64_items : reply_form::json_items;
  if (strncasecmp(call.request.content_type.c_str(), raw_type.data(), raw_type.size()) != 0) {
    asked.items = read_inputs(call.request.body, takes_bytes);
  } else if (takes_bytes) {
    asked.items.push_back(std::move(call.request.body));
    form = reply_form::one_raw_item;
  } else {
    throw api_error(415, fmt::format(R"('{}' takes JSON, not bytes: send {{"inputs": [...]}} as )"
                                     "application/json.",
                                     call.service));
  }
  return submit_batch{call.ticket.id,
                      take_items(asked, function),
                      std::make_shared<function_reply>(call.client, form),
                      {},
                      call.request.label};
}

std::optional<submit_batch> read_direct_call(const directory& known, direct_call& given,
                                             request_id id) {
  using enum request_failure::kind;
  auto& [call, caller] = given;
  try {
    std::vector<batch_item> items;
    if (call.raw)
      items = take_items(call, known.find_function(call.service));
    else
      known.require_usable(call.service);
    if (!items.empty())
      return submit_batch{id, std::move(items), caller, call.deadline};
    caller->finish({}, false);
  } catch (const api_error& error) {
    caller->fail({error.status == 400   ? invalid
                  : error.status == 404 ? not_found
                                        : unavailable,
                  error.what()});
  } catch (const invalid_input& error) {
    caller->fail({invalid, error.what()});
  }
  return std::nullopt;
}

} // namespace troupe
