#include "actors/link/wire/wire.hpp"

#include "actors/link/wire/framing.hpp"
#include "net/cluster/cluster_network.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include <arpa/inet.h>

#include <deque>
#include <random>

namespace troupe {
namespace {

using namespace std::chrono_literals;

struct wired_config : caf::actor_system_config {
  wired_config() {
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", 1);
    enable_wires(*this);
  }
};

/// A port and its wire, with the test in the place of the link.
class wired_node {
public:
  explicit wired_node(const std::string& key_file = {}, const std::string& listen = "127.0.0.1:0")
      : port_({.listen = listen, .key_file = key_file}) {
    restart_link();
  }

  ~wired_node() {
    link_.reset();
    system_.await_all_actors_done();
  }

  void restart_link() {
    link_.emplace(system_);
    wire_ = port_.spawn_wire(system_, caf::actor_cast<wire_listener>(*link_));
  }

  [[nodiscard]] const std::string& endpoint() const { return port_.endpoint(); }

  template <class Message>
  void tell(Message message) {
    (*link_)->send(wire_, std::move(message));
  }

  /// The next message, which must be of this type.
  template <class Message>
  Message next() {
    REQUIRE((*link_)->await_data(std::chrono::high_resolution_clock::now() + 20s));
    const caf::mailbox_element_ptr received = (*link_)->dequeue();
    REQUIRE(received->content().match_elements<Message>());
    return received->content().get_as<Message>(0);
  }

private:
  wired_config config_;
  caf::actor_system system_{config_};
  cluster_port port_;
  std::optional<caf::scoped_actor> link_;
  wire_actor wire_;
};

/// The connection's id at each end.
std::pair<connection_id, connection_id> join(wired_node& from, wired_node& to) {
  from.tell(dial{to.endpoint()});
  return {from.next<connection_opened>().connection, to.next<connection_opened>().connection};
}

/// A client that says exactly what the test tells it to.
class raw_client {
public:
  raw_client(const wired_node& node, const std::string& opening)
      : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(net::parse_endpoint(node.endpoint()).port),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    REQUIRE(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
            0);
    REQUIRE(send(socket_.get(), opening.data(), opening.size(), 0) == std::ssize(opening));
  }

  /// Fewer bytes only if the node closes the connection.
  std::string read(std::size_t size) {
    std::string bytes(size, '\0');
    bytes.resize(std::max<ssize_t>(0, recv(socket_.get(), bytes.data(), size, MSG_WAITALL)));
    return bytes;
  }

private:
  net::descriptor socket_;
};

struct keys {
  std::string make(const char* name) const {
    net::write_cluster_key(folder.path() / name);
    return folder.path() / name;
  }

  test::scratch_folder folder;
};

std::string noise(std::size_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (char& byte : bytes)
    byte = static_cast<char>(random());
  return bytes;
}

} // namespace

TEST_CASE("frames come out whole however the bytes are cut") {
  using namespace std::string_literals;
  const std::string stream = "\0\0\0\3abc\0\0\0\0\0\0\1\2"s + std::string(258, 'x');
  for (std::size_t step = 1; step <= stream.size(); ++step) {
    frame_reader reader;
    std::vector<std::string> frames;
    for (std::size_t start = 0; start < stream.size(); start += step) {
      std::string_view bytes = std::string_view(stream).substr(start, step);
      while (auto frame = reader.next(bytes))
        frames.push_back(*frame);
    }
    REQUIRE(frames == std::vector<std::string>{"abc", "", std::string(258, 'x')});
  }
}

TEST_CASE_METHOD(keys, "frames cross in order both ways, and those before a hang-up arrive") {
  const std::string key = GENERATE(false, true) ? make("key") : "";
  wired_node one(key);
  wired_node other(key);
  const std::string by_name = "localhost" + other.endpoint().substr(other.endpoint().find(':'));
  one.tell(dial{by_name});
  const auto outgoing = one.next<connection_opened>();
  const auto incoming = other.next<connection_opened>();
  CHECK(outgoing.dialled == by_name);
  CHECK(incoming.dialled.empty());
  CHECK(incoming.remote_host == "127.0.0.1");

  std::mt19937 random(1);
  std::vector<std::string> frames{"", noise(3 << 20, random)};
  while (frames.size() < 200)
    frames.push_back(noise(random() % 20'000, random));
  for (const std::string& frame : frames) {
    one.tell(send_frame{outgoing.connection, frame});
    other.tell(send_frame{incoming.connection, frame});
  }
  for (const std::string& frame : frames)
    REQUIRE((one.next<frame_received>().bytes == frame));
  one.tell(send_frame{outgoing.connection, frames[1]});
  one.tell(hang_up{outgoing.connection});
  one.tell(send_frame{outgoing.connection, "too late"});
  frames.push_back(frames[1]);
  for (const std::string& frame : frames)
    REQUIRE((other.next<frame_received>().bytes == frame));
  CHECK(other.next<connection_closed>().connection == incoming.connection);
  CHECK(join(one, other).first != outgoing.connection);
}

TEST_CASE_METHOD(keys, "a dial that fails says why") {
  wired_node keyed(make("key"));
  wired_node stranger(make("another"));
  wired_node keyless;
  const auto reason = [](wired_node& from, const std::string& endpoint) {
    from.tell(dial{endpoint});
    const auto failure = from.next<dial_failed>();
    CHECK(failure.endpoint == endpoint);
    return failure.reason;
  };
  CHECK_THAT(reason(stranger, keyed.endpoint()), mentions("different cluster key"));
  CHECK_THAT(reason(keyless, keyed.endpoint()),
             mentions("has a cluster key and this node has none"));
  CHECK_THAT(reason(keyed, keyless.endpoint()), mentions("has no cluster key"));
  CHECK_THAT(reason(keyed, "a b"), mentions("not HOST[:PORT]"));
  const std::string departed = wired_node().endpoint();
  CHECK_THAT(reason(keyless, departed), mentions("refused"));
}

TEST_CASE("what is not Troupe is closed, and the link never hears of it") {
  wired_node node;
  CHECK(raw_client(node, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").read(1).empty());
  node.tell(dial{"?"});
  node.next<dial_failed>();
}

TEST_CASE("a frame over the limit ends its connection") {
  wired_node node;
  const auto header = frame_header(max_frame_bytes + 1);
  raw_client peer(node, "troupe?P" + std::string(header.data(), header.size()));
  node.next<connection_opened>();
  CHECK_THAT(node.next<connection_closed>().reason, mentions("64 MiB"));
  CHECK(peer.read(100) == "troupe!P");
}

TEST_CASE_METHOD(keys, "strangers make room for a node that has the key") {
  const std::string key = make("key");
  wired_node seed(key);
  wired_node joiner(key);
  std::deque<raw_client> strangers;
  for (std::size_t count = 0; count < net::cluster_network::max_strangers + 20; ++count) {
    strangers.emplace_back(seed, "");
    REQUIRE(strangers.emplace_back(seed, "troupe?K").read(8) == "troupe!K");
  }
  const auto [outgoing, incoming] = join(joiner, seed);
  joiner.tell(send_frame{outgoing, "hello"});
  CHECK(seed.next<frame_received>().bytes == "hello");
  CHECK(strangers.front().read(1).empty());
}

TEST_CASE("a node ends although a peer that reads nothing has frames waiting") {
  std::optional<wired_node> node(std::in_place);
  raw_client frozen(*node, "troupe?P");
  constexpr std::size_t size = 32 << 20;
  node->tell(send_frame{node->next<connection_opened>().connection, std::string(size, 'x')});
  node.reset();
  CHECK(frozen.read(size).size() < size);
}

TEST_CASE_METHOD(keys, "connections end with their link, and new ones go to the next") {
  const std::string key = GENERATE(false, true) ? make("key") : "";
  wired_node one(key);
  std::optional<wired_node> other(std::in_place, key);
  const std::string endpoint = other->endpoint();
  CHECK_THROWS_WITH(cluster_port({.listen = endpoint}), mentions("already in use"));

  join(one, *other);
  other->restart_link();
  one.next<connection_closed>();

  other->tell(send_frame{join(one, *other).second, "last words"});
  other.reset();
  CHECK(one.next<frame_received>().bytes == "last words");
  one.next<connection_closed>();

  other.emplace(key, endpoint);
  join(one, *other);
}

} // namespace troupe
