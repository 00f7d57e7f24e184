#include "runtime/etcd/etcd_client.hpp"

#include "base/base64.hpp"
#include "base/files.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <charconv>
#include <utility>

namespace troupe::net {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;

// A member that hangs must be given up while the lease can still be renewed at another. Calls that
// wait for etcd's disks get longer.
constexpr duration renewal_timeout = 1500ms;
constexpr duration call_timeout = 2500ms;
constexpr duration farewell_timeout = 500ms;
/// A quiet watch looks like one whose connection a firewall has forgotten, so it is begun anew.
constexpr duration watch_timeout = 60s;
constexpr std::size_t watch_line_bytes_max = std::size_t{64} << 20;

void check_url(const std::string& text, bool has_tls_files) {
  if (text.find('@') != std::string::npos) // Not quoted, since it may hold a password.
    throw std::runtime_error("--etcd: a URL cannot hold a user or password; use --etcd-cert");
  if (text.find(',') != std::string::npos)
    throw std::runtime_error("--etcd takes one URL; repeat the flag for each member");
  try {
    parse_base_url(text);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("--etcd: {} is not a URL like http://HOST:2379: {}",
                                         serialize(json::string(text)), error.what()));
  }
  if (has_tls_files && !text.starts_with("https://"))
    throw std::runtime_error(
        fmt::format("--etcd: {} must be https, since TLS files are given for etcd", text));
}

void check_tls_files(const cluster_settings& settings) {
  if (settings.etcd_cert.empty() != settings.etcd_key.empty())
    throw std::runtime_error("--etcd-cert and --etcd-key must be given together");
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  // Else an encrypted key asks at the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto require = [&](std::string_view flag, const std::string& file,
                           std::string_view expected, auto load) {
    if (file.empty())
      return;
    try {
      read_file(file);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("{}: {}", flag, error.what()));
    }
    const bool loaded = load(context.get(), file.c_str()) == 1;
    ERR_clear_error();
    if (!loaded)
      throw std::runtime_error(fmt::format("{}: {} is not {}", flag, file, expected));
  };
  require("--etcd-ca", settings.etcd_ca, "a PEM certificate", SSL_CTX_load_verify_file);
  require("--etcd-cert", settings.etcd_cert, "a PEM certificate",
          SSL_CTX_use_certificate_chain_file);
  require("--etcd-key", settings.etcd_key, "the unencrypted PEM key of --etcd-cert",
          [](SSL_CTX* tls, const char* file) {
            return SSL_CTX_use_PrivateKey_file(tls, file, SSL_FILETYPE_PEM) == 1
                       ? SSL_CTX_check_private_key(tls)
                       : 0;
          });
}

[[noreturn]] void refuse_reply() {
  throw http_error("its reply is not that of etcd 3.4 or later", false);
}

// The gateway leaves out whatever is zero or empty, and writes 64-bit numbers as strings.

std::string_view text_in(const json::object& parent, std::string_view key) {
  const json::value* value = parent.if_contains(key);
  return value != nullptr && value->is_string() ? std::string_view(value->get_string()) : "";
}

std::string bytes_in(const json::object& parent, std::string_view key) {
  if (auto bytes = from_base64(std::string(text_in(parent, key))))
    return std::move(*bytes);
  refuse_reply();
}

std::int64_t number_in(const json::object& parent, std::string_view key) {
  const std::string_view text = text_in(parent, key);
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

const json::object& as_object(const json::value* value) {
  if (value == nullptr || !value->is_object())
    refuse_reply();
  return value->get_object();
}

const json::array& list_in(const json::object& parent, std::string_view key) {
  static const json::array none;
  const json::value* value = parent.if_contains(key);
  return value != nullptr && value->is_array() ? value->get_array() : none;
}

std::int64_t revision_of(const json::object& reply) {
  return number_in(as_object(reply.if_contains("header")), "revision");
}

etcd_entry read_entry(const json::object& pair) {
  return {bytes_in(pair, "key"), bytes_in(pair, "value"), number_in(pair, "lease"),
          number_in(pair, "mod_revision")};
}

/// One message of the gateway, without the wrapping that those of streams have.
json::object read_message(std::string_view text) {
  json::error_code malformed;
  const json::value parsed = json::parse(text, malformed);
  const json::object& message = as_object(&parsed);
  if (message.contains("error"))
    throw std::runtime_error(fmt::format("it answered {:.300}", serialize(message)));
  return message.contains("result") ? as_object(message.if_contains("result")) : message;
}

json::object keys_in(std::string_view folder) {
  std::string end(folder);
  ++end.back();
  return {{"key", to_base64(folder)}, {"range_end", to_base64(end)}};
}

} // namespace

void check_etcd_settings(const cluster_settings& settings) {
  if (settings.etcd.empty())
    throw std::runtime_error("--etcd must name at least one member");
  check_tls_files(settings);
  for (const std::string& url : settings.etcd)
    check_url(url, !settings.etcd_ca.empty() || !settings.etcd_cert.empty());
}

etcd_client::etcd_client(const std::string& url, const cluster_settings& settings,
                         std::stop_token stop)
    : url_(parse_base_url(url).whole),
      tls_{settings.etcd_ca, settings.etcd_cert, settings.etcd_key}, stop_(std::move(stop)) {}

http_request etcd_client::request(std::string_view path, const json::object& body,
                                  duration timeout) const {
  return {.method = "POST",
          .url = fmt::format("{}/v3/{}", url_, path),
          // A member that is cut off from its leader then refuses at once, and ends its watches.
          .headers = {{"Content-Type", "application/json"}, {"Grpc-Metadata-Hasleader", "true"}},
          .body = serialize(body),
          .follow_redirects = false,
          .stall_timeout = timeout,
          .tls = tls_};
}

json::object etcd_client::call(std::string_view path, const json::object& body, duration timeout) {
  const http_response reply = http_.send(request(path, body, timeout), stop_);
  if (reply.status == 404 && path == "lease/grant")
    throw http_error("it has no v3 JSON gateway, which needs etcd 3.4 or later with "
                     "enable-grpc-gateway, at its client port",
                     false);
  if (reply.status != 200)
    throw http_error(fmt::format("it answered {} with {}", reply.status,
                                 serialize(json::string(reply.body.substr(0, 300)))),
                     reply.status >= 500);
  return read_message(reply.body);
}

std::int64_t etcd_client::grant_lease(std::chrono::seconds lifetime) {
  const std::int64_t lease =
      number_in(call("lease/grant", {{"TTL", lifetime.count()}}, call_timeout), "ID");
  if (lease == 0)
    refuse_reply();
  return lease;
}

bool etcd_client::renew_lease(std::int64_t lease) {
  return number_in(call("lease/keepalive", {{"ID", std::to_string(lease)}}, renewal_timeout),
                   "TTL") > 0;
}

void etcd_client::revoke_lease(std::int64_t lease) {
  call("lease/revoke", {{"ID", std::to_string(lease)}}, farewell_timeout);
}

std::int64_t etcd_client::put(std::string_view key, std::string_view value, std::int64_t lease) {
  return revision_of(
      call("kv/put",
           {{"key", to_base64(key)}, {"value", to_base64(value)}, {"lease", std::to_string(lease)}},
           call_timeout));
}

std::int64_t etcd_client::erase(std::string_view key) {
  return revision_of(call("kv/deleterange", {{"key", to_base64(key)}}, call_timeout));
}

etcd_listing etcd_client::list(std::string_view folder) {
  const json::object reply = call("kv/range", keys_in(folder), call_timeout);
  etcd_listing listing{.revision = revision_of(reply)};
  for (const json::value& pair : list_in(reply, "kvs"))
    listing.entries.push_back(read_entry(as_object(&pair)));
  return listing;
}

void etcd_client::watch(std::string_view folder, std::int64_t revision) {
  json::object wanted = keys_in(folder);
  wanted["start_revision"] = std::to_string(revision + 1);
  lines_ = {};
  changes_.clear();
  watching_ = true;
  http_.start(
      request("watch", {{"create_request", wanted}}, watch_timeout),
      {[](const http_head&) {}, [this](std::string_view bytes) { read_watch(bytes); }},
      [this](const std::exception_ptr&) { watching_ = false; }, stop_);
}

void etcd_client::read_watch(std::string_view bytes) {
  while (const auto line = lines_.take(bytes)) {
    const json::object message = read_message(*line);
    // etcd leaves the stream open after this, although nothing more will come.
    if (const json::value* ended = message.if_contains("canceled"); ended && *ended == true)
      throw std::runtime_error("the watch was cancelled");
    for (const json::value& item : list_in(message, "events")) {
      const json::object& event = as_object(&item);
      changes_.push_back(read_entry(as_object(event.if_contains("kv"))));
      if (text_in(event, "type") == "DELETE")
        changes_.back().value.reset();
    }
  }
  if (lines_.unfinished().size() > watch_line_bytes_max)
    refuse_reply();
}

std::vector<etcd_entry> etcd_client::take_changes() {
  http_.poll(50ms);
  return std::exchange(changes_, {});
}

} // namespace troupe::net
