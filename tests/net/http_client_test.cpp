#include "net/http_client.hpp"

#include "tests/net/mock_server.hpp"
#include "tests/support/catch.hpp"

#include <latch>

namespace troupe::net {
namespace {

using namespace std::chrono_literals;
using test::mock_exchange;
using test::mock_server;

void say_hello(mock_exchange& exchange) {
  exchange.reply(200, {}, "hello");
}

TEST_CASE("a request arrives whole and its reply is returned whatever the status") {
  mock_server server([](mock_exchange& exchange) {
    exchange.reply(418, {{"X-Method", exchange.request.method}}, exchange.request.body);
  });
  const std::string method = GENERATE("POST", "PUT");
  const std::string body = std::string(2'000'000, 'x') + '\0' + "end";
  const http_response reply =
      http_client().send({.method = method, .url = server.url(), .body = body});
  CHECK(reply.status == 418);
  CHECK(reply.header("x-method") == method);
  CHECK((reply.body == body));
}

TEST_CASE("streams run side by side and deliver bytes before they end") {
  constexpr int streams = 20;
  std::latch all_heard(streams);
  mock_server server([&](mock_exchange& exchange) {
    exchange.send_head(200);
    exchange.send("a");
    all_heard.wait();
    exchange.send("b");
  });
  http_client client;
  std::string heard;
  int ended = 0;
  const auto on_body = [&](std::string_view bytes) {
    heard += bytes;
    if (bytes == "a")
      all_heard.count_down();
  };
  for (int i = 0; i < streams; ++i)
    client.start({.url = server.url()}, {[](const http_head&) {}, on_body},
                 [&](const std::exception_ptr&) { ++ended; });
  while (ended < streams)
    client.poll(1s);
  CHECK(heard == std::string(streams, 'a') + std::string(streams, 'b'));
}

TEST_CASE("a token follows a redirect within its server and no further") {
  mock_server other(say_hello);
  mock_server server([&](mock_exchange& exchange) {
    exchange.reply(302, {{"Location", exchange.request.path == "/" ? "/near" : other.url()}});
  });
  http_client client;
  CHECK(client.send({.url = server.url(), .bearer_token = "secret"}).body == "hello");
  CHECK(server.take_requests().at(1).headers["authorization"] == "Bearer secret");
  CHECK_FALSE(other.take_requests().at(0).headers.contains("authorization"));
  CHECK(client.send({.url = server.url(), .follow_redirects = false}).redirect_url ==
        server.url() + "/near");
}

TEST_CASE("a silent server is given up on") {
  mock_server server([](mock_exchange& exchange) { exchange.wait_for_hang_up(); });
  CHECK_THROWS_WITH(http_client().send({.url = server.url(), .stall_timeout = 20ms}),
                    mentions("sent nothing for 20 ms"));
}

TEST_CASE("a stop request ends a transfer and hangs up") {
  std::stop_source stop;
  mock_server server([&](mock_exchange& exchange) {
    stop.request_stop();
    exchange.wait_for_hang_up();
  });
  CHECK_THROWS_WITH(http_client().send({.url = server.url()}, stop.get_token()),
                    mentions("stopped"));
}

TEST_CASE("a body that is cut short is a failure") {
  mock_server server([](mock_exchange& exchange) {
    exchange.send_head(200, {{"Content-Length", "10"}});
    exchange.send("half");
  });
  CHECK_THROWS_AS(http_client().send({.url = server.url()}), http_error);
}

TEST_CASE("what a reader throws reaches the caller and the client carries on") {
  mock_server server(say_hello);
  http_client client;
  const http_reader reader{[](const http_head&) {},
                           [](std::string_view) { throw std::length_error("enough"); }};
  CHECK_THROWS_AS(client.stream({.url = server.url()}, reader), std::length_error);
  CHECK(client.send({.url = server.url()}).body == "hello");
}

TEST_CASE("a line break in a header is refused without showing the value") {
  mock_server server(say_hello);
  CHECK_THROWS_WITH(http_client().send({.url = server.url(), .bearer_token = "secret\r\nX: y"}),
                    mentions("Authorization") && !mentions("secret"));
  CHECK(server.take_requests().empty());
}

} // namespace
} // namespace troupe::net
