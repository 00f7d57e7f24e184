#include "runtime/etcd/etcd_record.hpp"

#include "base/utf8.hpp"
#include "messages/membership.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace troupe::net {
namespace {

namespace json = boost::json;

std::string_view name_of(instance_state state) {
  switch (state) {
  case instance_state::online:
    return "online";
  case instance_state::draining:
    return "draining";
  case instance_state::joining:
    return "joining";
  case instance_state::failing:
    break;
  }
  return "failing";
}

} // namespace

std::string key_of(const instance_record& record, const std::string& folder) {
  std::string key = fmt::format("{}{}/{}", folder, record.instance.id, record.id.service);
  for (const std::uint32_t coordinate : record.id.coordinates)
    key += fmt::format(".{}", coordinate);
  return key;
}

std::string value_of(const instance_record& record, const std::string& endpoint) {
  const std::vector<std::uint32_t>& coordinates = record.id.coordinates;
  return to_valid_utf8(serialize(json::object{
      {"uid", json::object{{"service", record.id.service},
                           {"coordinates", json::array(coordinates.begin(), coordinates.end())}}},
      {"node", fmt::format("{:016x}", record.instance.node)},
      {"name", record.node_name},
      {"endpoint", endpoint},
      {"protocol_version", protocol_version},
      {"device", record.device},
      {"layers", json::array{record.layers.begin, record.layers.end}},
      {"fingerprint", record.fingerprint},
      {"state", name_of(record.state)}}));
}

std::string quote(std::string_view text) {
  return serialize(json::string(to_valid_utf8(text.substr(0, 200))));
}

bool is_endpoint(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0 || colon > 255 ||
      !std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~' && c != '/'; }))
    return false;
  std::uint16_t port = 0;
  return std::from_chars(text.begin() + colon + 1, text.end(), port).ptr == text.end() && port != 0;
}

std::string endpoint_in(std::string_view value) {
  json::error_code malformed;
  const json::value parsed = json::parse(value, malformed);
  if (!parsed.is_object())
    throw std::invalid_argument("it is not a JSON object");
  const json::value* version = parsed.get_object().if_contains("protocol_version");
  if (version == nullptr || !version->is_int64())
    throw std::invalid_argument("it has no protocol_version");
  const json::value* field = parsed.get_object().if_contains("endpoint");
  const std::string endpoint(field != nullptr && field->is_string() ? field->get_string() : "");
  if (version->get_int64() != protocol_version)
    throw std::invalid_argument(
        fmt::format("the node at {} speaks protocol version {} and this one {}; run the same "
                    "release of Troupe on both",
                    quote(endpoint), version->get_int64(), protocol_version));
  if (!is_endpoint(endpoint))
    throw std::invalid_argument("its endpoint is not HOST:PORT");
  return endpoint;
}

} // namespace troupe::net
