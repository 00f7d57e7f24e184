#include "messages/membership.hpp"
#include "runtime/etcd/etcd_directory.hpp"
#include "tests/net/mock_server.hpp"
#include "tests/runtime/etcd/etcd_server.hpp"
#include "tests/support/catch.hpp"

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include <atomic>

namespace troupe::test {
namespace {

const std::string version = std::to_string(protocol_version);

std::string current_record(const std::string& fields) {
  return R"({"protocol_version":)" + version + "," + fields + "}";
}

using endpoints = std::vector<std::string>;

class captured_log {
public:
  captured_log() { spdlog::set_default_logger(std::make_shared<spdlog::logger>("", lines_)); }

  [[nodiscard]] std::ptrdiff_t count(const std::string& part) const {
    return std::ranges::count_if(lines_->last_formatted(), [&](const std::string& line) {
      return line.find(part) != std::string::npos;
    });
  }
  [[nodiscard]] bool shows(const std::string& part) const {
    return eventually([&] { return count(part) > 0; });
  }

private:
  std::shared_ptr<spdlog::sinks::ringbuffer_sink_mt> lines_ =
      std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(1000);
};

instance_record record_of(std::uint64_t node, const std::string& service = "org/m-0.5B") {
  return {.id = {service, {0}},
          .instance = {node, 3},
          .node_name = "box",
          .device = "cpu",
          .fingerprint = "f00d",
          .layers = {0, 30}};
}

/// Node N listens at nodeN:7470, and has one record.
class node {
public:
  node(const cluster_settings& settings, std::uint64_t number)
      : directory_(settings, number, fmt::format("node{}:7470", number), [this](endpoints found) {
          const std::scoped_lock lock(mutex_);
          history_.push_back(std::move(found));
        }) {
    publish({record_of(number)});
  }

  void publish(const std::vector<instance_record>& records) { directory_.publish(records); }

  std::vector<endpoints> history() {
    const std::scoped_lock lock(mutex_);
    return history_;
  }
  bool finds(const endpoints& expected) {
    return eventually([&] { return !history().empty() && history().back() == expected; });
  }

private:
  std::mutex mutex_;
  std::vector<endpoints> history_;
  net::etcd_directory directory_;
};

bool holds_keys(const etcd_server& etcd, std::size_t count) {
  return eventually([&] { return etcd.list().entries.size() == count; });
}

/// Returns once a lease that is granted now, for longer than the nodes' own, has run out.
void outlast_a_lease(const etcd_server& etcd) {
  const std::size_t before = etcd.list().entries.size();
  net::etcd_client client = etcd.client();
  REQUIRE(eventually([&] {
    try {
      client.put("/troupe/timer", "", client.grant_lease(std::chrono::seconds(6)));
      return true;
    } catch (const std::runtime_error&) { // A write is lost if the leader has just frozen.
      return false;
    }
  }));
  REQUIRE(holds_keys(etcd, before));
}

/// One certificate that is its own authority, fit for servers and clients.
net::tls_files make_certificate(const scratch_folder& folder, const std::string& name) {
  const std::string certificate = folder.path() / (name + ".crt");
  const std::string key = folder.path() / (name + ".key");
  int status = -1;
  waitpid(spawn({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                 "-nodes", "-subj", "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1",
                 "-keyout", key, "-out", certificate}),
          &status, 0);
  REQUIRE(status == 0);
  return {certificate, certificate, key};
}

TEST_CASE("nodes find each other, and one that leaves takes its keys along") {
  etcd_server etcd;
  etcd.start();
  node first(etcd.settings(), 1);
  REQUIRE(first.finds({}));
  {
    node second(etcd.settings(), 2);
    CHECK(first.finds({"node2:7470"}));
    CHECK(second.finds({"node1:7470"}));
  }
  const std::vector<net::etcd_entry> left = etcd.list().entries;
  REQUIRE(left.size() == 1);
  CHECK(left[0].key == "/troupe/0000000000000001/3/org/m-0.5B.0");
  CHECK(left[0].value ==
        R"({"uid":{"service":"org/m-0.5B","coordinates":[0]},"node":"0000000000000001",)"
        R"("name":"box","endpoint":"node1:7470","protocol_version":)" +
            version +
            R"(,"device":"cpu",)"
            R"("layers":[0,30],"fingerprint":"f00d","state":"online"})");
  CHECK(first.finds({}));
  CHECK(first.history().size() == 3);
}

TEST_CASE("a key is written only when its content changes") {
  etcd_server etcd;
  etcd.start();
  node own(etcd.settings(), 1);
  REQUIRE(holds_keys(etcd, 1));
  const net::etcd_entry before = etcd.list().entries.at(0);

  instance_record busy = record_of(1);
  busy.load.running = 9;
  busy.version = 5;
  own.publish({busy});
  outlast_a_lease(etcd);
  CHECK(etcd.list().entries.at(0).revision == before.revision);

  busy.state = instance_state::draining;
  own.publish({busy, record_of(1, "other")});
  REQUIRE(holds_keys(etcd, 2));
  CHECK_THAT(*etcd.list().entries.at(0).value, mentions("draining"));
  own.publish({});
  CHECK(holds_keys(etcd, 0));
}

TEST_CASE("a node puts back what someone deletes or revokes") {
  etcd_server etcd;
  etcd.start();
  const node own(etcd.settings(), 1);
  REQUIRE(holds_keys(etcd, 1));
  etcd.client().erase(etcd.list().entries.at(0).key);
  REQUIRE(holds_keys(etcd, 1));
  etcd.client().revoke_lease(etcd.list().entries.at(0).lease);
  CHECK(holds_keys(etcd, 1));
}

TEST_CASE("the last list stands through an outage, and a restart heals, with or without data") {
  const bool empty = GENERATE(false, true);
  const captured_log log;
  etcd_server etcd;
  etcd.start();
  for (int i = 0; i < 20; ++i) // So that an empty restart takes the revision well back.
    etcd.client().put("/other", "", 0);
  node first(etcd.settings(), 1);
  node second(etcd.settings(), 2);
  REQUIRE(first.finds({"node2:7470"}));
  REQUIRE(second.finds({"node1:7470"}));
  const std::vector<endpoints> before = first.history();

  etcd.kill();
  REQUIRE(eventually([&] { return log.count("cannot use etcd") == 2; }));
  CHECK(first.history() == before);
  second.publish({record_of(2), record_of(2, "added meanwhile")});
  if (empty)
    etcd.lose_data();
  etcd.start();
  CHECK(holds_keys(etcd, 3));
  node third(etcd.settings(), 3);
  CHECK(first.finds({"node2:7470", "node3:7470"}));
  CHECK(third.finds({"node1:7470", "node2:7470"}));
  CHECK(log.shows("works again"));
}

TEST_CASE("an etcd that is not ready is logged once and tried until it is") {
  const captured_log log;
  std::atomic<int> calls = 0;
  const mock_server unready([&](mock_exchange& call) {
    ++calls;
    call.reply(503, {}, "no leader");
  });
  const node own({.etcd = {unready.url()}}, 1);
  REQUIRE(eventually([&] { return calls >= 4; }));
  CHECK(log.count("cannot use etcd") == 1);
  CHECK(log.count("no leader") == 1);
}

TEST_CASE("a server that is not etcd is named as such") {
  const captured_log log;
  const int status = GENERATE(200, 404);
  const mock_server other([&](mock_exchange& call) { call.reply(status, {}, "<html>"); });
  const node own({.etcd = {other.url()}}, 1);
  CHECK(log.shows("etcd 3.4 or later"));
}

TEST_CASE("a watch that starts behind a compaction is begun anew") {
  etcd_server etcd;
  etcd.start();
  std::stop_source closing;
  std::atomic<bool> compacted = false;
  std::atomic<bool> refused = false;
  // Between the node's listing and its watch, another node comes and that history is dropped.
  const mock_server relay([&](mock_exchange& call) {
    net::http_client http;
    if (call.request.path == "/v3/watch" && !compacted.exchange(true)) {
      etcd.client().put("/troupe/2", current_record(R"("endpoint":"node2:7470")"), 0);
      const auto revision = etcd.client().put("/other", "", 0);
      http.send({.method = "POST",
                 .url = etcd.url() + "/v3/kv/compaction",
                 .body = fmt::format(R"({{"revision":{}}})", revision)});
    }
    bool ended = false;
    http.start(
        {.method = "POST", .url = etcd.url() + call.request.path, .body = call.request.body},
        {[&](const net::http_head& head) { call.send_head(head.status); },
         [&](std::string_view bytes) {
           if (bytes.find("compact_revision") != std::string_view::npos)
             refused = true;
           call.send(std::string(bytes));
         }},
        [&](const std::exception_ptr&) { ended = true; }, closing.get_token());
    while (!ended)
      http.poll(std::chrono::seconds(1));
  });
  {
    node first({.etcd = {relay.url()}}, 1);
    CHECK(first.finds({"node2:7470"}));
    CHECK(refused);
    const node third(etcd.settings(), 3);
    CHECK(first.finds({"node2:7470", "node3:7470"}));
  }
  closing.request_stop();
}

TEST_CASE("a node passes over a member that is down, and keeps its lease when one hangs") {
  std::array<etcd_server, 3> members;
  for (etcd_server& each : members)
    each.launch(members[0].member() + "," + members[1].member() + "," + members[2].member());
  for (const etcd_server& each : members)
    REQUIRE(holds_keys(each, 0));
  const reserved_port down;
  node first({.etcd = {down.url(), members[0].url(), members[1].url() + "/"}}, 1);
  REQUIRE(holds_keys(members[2], 1));
  const std::int64_t lease = members[2].list().entries.at(0).lease;

  members[0].freeze();
  outlast_a_lease(members[2]);
  CHECK(members[2].list().entries.at(0).lease == lease);
  const node second(members[2].settings(), 2);
  CHECK(first.finds({"node2:7470"}));
}

TEST_CASE("a node can leave while etcd hangs") {
  etcd_server etcd;
  etcd.start();
  const captured_log log;
  spdlog::set_level(spdlog::level::debug);
  {
    const node own(etcd.settings(), 1);
    REQUIRE(holds_keys(etcd, 1));
    etcd.freeze();
  }
  CHECK(log.count("left to expire") == 1);
}

TEST_CASE("faulty records are reported once and skipped, and the rest are used") {
  const captured_log log;
  etcd_server etcd;
  etcd.start();
  net::etcd_client client = etcd.client();
  client.put("/troupe/a\nforged", "\xff{", 0);
  client.put("/troupe/b", current_record(R"("endpoint":"no port")"), 0);
  client.put("/troupe/last-life", current_record(R"("endpoint":"node1:7470")"), 0);
  node first(etcd.settings(), 1);
  REQUIRE(holds_keys(etcd, 4));
  client.put("/troupe/c", R"({"protocol_version":99,"endpoint":"future:1"})", 0);
  REQUIRE(log.shows(R"("future:1" speaks protocol version 99 and this one )" + version));
  client.erase(etcd.list().entries.at(0).key); // Makes the node list everything again.
  REQUIRE(holds_keys(etcd, 5));
  client.put("/troupe/d", current_record(R"("endpoint":"[::1]:7","later_key":1)"), 0);
  CHECK(first.finds({"[::1]:7"}));
  CHECK(log.count(R"("/troupe/a\nforged": it is not a JSON object)") == 1);
  CHECK(log.count("not HOST:PORT") == 1);
}

TEST_CASE("over TLS, both ends must show the right certificate") {
  const captured_log log;
  const scratch_folder folder;
  etcd_server etcd(make_certificate(folder, "ours"));
  etcd.start();
  cluster_settings wary = etcd.settings();
  wary.etcd_ca = make_certificate(folder, "theirs").authority;
  const node distrusting(wary, 3);
  CHECK(log.shows("SSL certificate problem"));
  const node nameless({.etcd = {etcd.url()}, .etcd_ca = etcd.settings().etcd_ca}, 4);
  CHECK(eventually([&] { return log.count("cannot use etcd") == 2; }));

  node first(etcd.settings(), 1);
  const node second(etcd.settings(), 2);
  CHECK(first.finds({"node2:7470"}));
  CHECK(holds_keys(etcd, 2));
}

TEST_CASE("settings that could never work are refused at once") {
  const scratch_folder folder;
  const net::tls_files ours = make_certificate(folder, "ours");
  const reserved_port port;
  const auto with_url = [](const std::string& url) { const node made({.etcd = {url}}, 1); };
  const auto with_files = [&](const net::tls_files& files, const std::string& scheme = "https") {
    const node made({.etcd = {port.url(scheme)},
                     .etcd_ca = files.authority,
                     .etcd_cert = files.certificate,
                     .etcd_key = files.key},
                    1);
  };
  CHECK_THROWS_WITH(with_url(port.url().substr(7)), mentions("like http://HOST:2379"));
  CHECK_THROWS_WITH(with_url("http://127.0.0.1:port"), mentions("like http://HOST:2379"));
  CHECK_THROWS_WITH(with_url(port.url() + "," + port.url()), mentions("repeat the flag"));
  CHECK_THROWS_WITH(with_url("http://me:secret@" + port.url().substr(7)), !mentions("secret"));
  CHECK_THROWS_WITH(with_files(ours, "http"), mentions("must be https"));
  CHECK_THROWS_WITH(with_files({folder.path() / "absent"}), mentions("--etcd-ca: cannot read"));
  CHECK_THROWS_WITH(with_files({ours.key}), mentions("is not a PEM certificate"));
  CHECK_THROWS_WITH(with_files({"", ours.certificate}), mentions("given together"));
  CHECK_THROWS_WITH(with_files({"", ours.certificate, make_certificate(folder, "theirs").key}),
                    mentions("key of --etcd-cert"));
}

} // namespace
} // namespace troupe::test
