#include "cli/status/status_command.hpp"

#include "cli/environment.hpp"
#include "cli/status/status_text.hpp"
#include "cli/status/terminal_text.hpp"
#include "net/http_client.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/chrono.h>

#include <unistd.h>

#include <thread>

namespace troupe::cli {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;

constexpr int cannot_serve = 1;
constexpr int no_status = 3;

/// A failure that may pass, as one for a bad URL or key never will.
struct no_status_now : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct report {
  std::string output;
  bool serves_everything = false;
};

net::base_url node_url(std::string url) {
  while (url.ends_with('/'))
    url.pop_back();
  if (url.ends_with("/v1"))
    url.erase(url.rfind('/'));
  try {
    return net::parse_base_url(url.find(":/") == std::string::npos ? "http://" + url : url);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("--url is not valid: {}", error.what()));
  }
}

report ask(net::http_client& client, const net::base_url& node, bool as_json) {
  const std::string key = api_key_from_environment();
  net::http_response reply;
  try {
    reply = client.send({.url = node.whole + "/status",
                         .bearer_token = key,
                         .connect_timeout = 5s,
                         .stall_timeout = 5s});
  } catch (const net::http_error& error) {
    throw no_status_now(fmt::format("cannot reach {}: {}", node.shown, error.what()));
  }
  if (reply.status == 401)
    throw std::runtime_error(fmt::format("{} {}; set TROUPE_API_KEY to its key", node.shown,
                                         key.empty() ? "wants an API key" : "refused the API key"));
  if (reply.status != 200)
    throw no_status_now(fmt::format("{}/status answered {}", node.shown, reply.status));
  try {
    const json::value page = json::parse(reply.body);
    const std::string tables = status_text(page); // This also checks the page's shape.
    return {as_json ? printable(serialize(page)) + "\n" : tables, serves_everything(page)};
  } catch (const std::exception&) {
    throw no_status_now(
        fmt::format("{}/status is not that of a Troupe node of this version", node.shown));
  }
}

void complain(const std::exception& error) {
  fmt::print(stderr, "troupe: {}\n", printable(error.what()));
}

[[noreturn]] void watch(net::http_client& client, const net::base_url& node, bool as_json) {
  const char* const clear_screen = isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : "\n";
  while (true) {
    std::string frame;
    try {
      frame = ask(client, node, as_json).output;
    } catch (const no_status_now& error) {
      if (as_json)
        complain(error);
      else
        frame = printable(error.what()) + "\n";
    }
    if (!as_json)
      fmt::print("{}{} at {:%T}\n\n", clear_screen, node.shown, fmt::localtime(std::time(nullptr)));
    fmt::print("{}", frame);
    if (std::fflush(stdout) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot write the status");
    std::this_thread::sleep_for(1s);
  }
}

} // namespace

int run_status(const status_options& options) {
  try {
    const net::base_url node = node_url(options.url);
    net::http_client client;
    if (options.watch)
      watch(client, node, options.json);
    const report read = ask(client, node, options.json);
    fmt::print("{}", read.output);
    return read.serves_everything ? 0 : cannot_serve;
  } catch (const std::runtime_error& error) {
    complain(error);
    return no_status;
  }
}

} // namespace troupe::cli
