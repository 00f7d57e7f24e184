#include "net/cluster/cluster_address.hpp"

#include "base/files.hpp"
#include "net/tls.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

// Addresses beyond loopback are in tests/cluster/test_security.py, in networks of its own.
namespace troupe::net {

TEST_CASE("an endpoint is a host and perhaps a port") {
  CHECK(parse_endpoint("box").text() == "box:7470");
  CHECK(parse_endpoint("box-2.lan:9000").text() == "box-2.lan:9000");
  CHECK(parse_endpoint("[::1]").text() == "[::1]:7470");
  CHECK(parse_endpoint("[fe80::1%eth0]:65535").host == "fe80::1%eth0");
  CHECK(parse_endpoint("127.0.0.1:0").port == 0);

  const auto [text, cause] =
      GENERATE(table<std::string, std::string>({{"", "host is missing"},
                                                {":7470", "host is missing"},
                                                {"7470", "host is missing"},
                                                {"::1", "brackets"},
                                                {"[::1", "brackets"},
                                                {"http://box:80", "no scheme"},
                                                {"box:", "65535"},
                                                {"box:65536", "65535"},
                                                {"box:-1", "65535"},
                                                {"box:80 ", "65535"},
                                                {"[::1]80", "65535"},
                                                {"a,b", "not one name"},
                                                {"a\nb", R"("a\nb")"}}));
  CHECK_THROWS_WITH(parse_endpoint(text), mentions(cause));
}

TEST_CASE("a listening address that is given is kept") {
  const cluster_address address =
      choose_cluster_address({.listen = "127.0.0.2", .join = {"localhost", "[::1]:9"}});
  CHECK(address.host == "127.0.0.2");
  CHECK(address.port == 7470);
  CHECK_FALSE(address.any_port_will_do);
  CHECK(address.seeds == std::vector<std::string>{"localhost:7470", "[::1]:9"});
}

TEST_CASE("a node whose peers are all on loopback leaves their ports to them") {
  const cluster_address address =
      choose_cluster_address(GENERATE(cluster_settings{.join = {"127.0.0.1:7470"}},
                                      cluster_settings{.etcd = {"https://127.0.0.1:2379/"}}));
  CHECK(address.host == "127.0.0.1");
  CHECK(address.port == 0);
}

TEST_CASE("a wildcard address needs a key, or --insecure") {
  CHECK_THROWS_WITH(choose_cluster_address({.listen = "0.0.0.0"}), mentions("troupe keygen"));
  CHECK_THROWS_WITH(choose_cluster_address({.listen = "[::]:1"}), mentions("--insecure"));
  CHECK(choose_cluster_address({.listen = "0.0.0.0", .key_file = "key"}).host == "0.0.0.0");
  CHECK(choose_cluster_address({.listen = "[::]", .insecure = true}).host == "::");
  CHECK_THROWS_WITH(choose_cluster_address({.join = {"127.0.0.1:0"}}), mentions("--join"));
  CHECK_THROWS_WITH(choose_cluster_address({.listen = "127.0.0.1", .advertise = "0.0.0.0"}),
                    mentions("--advertise: 0.0.0.0 is not an address"));
}

TEST_CASE("a node advertises what others can dial") {
  CHECK(advertised_endpoint({}, {"::1", 5}) == "[::1]:5");
  CHECK(advertised_endpoint({}, {"0.0.0.0", 5}) == ":5");
  CHECK(advertised_endpoint({.etcd = {"http://127.0.0.1:2379"}}, {"0.0.0.0", 5}) == "127.0.0.1:5");
  CHECK(advertised_endpoint({.advertise = "box"}, {"0.0.0.0", 5}) == "box:5");
  CHECK(advertised_endpoint({.advertise = "box:6"}, {"127.0.0.1", 5}) == "box:6");
}

TEST_CASE("a new key is private, and never replaces a file") {
  const test::scratch_folder folder;
  const auto path = folder.path() / "key";
  write_cluster_key(path);
  const std::string key = read_file(path);
  using std::filesystem::perms;
  CHECK(status(path).permissions() == (perms::owner_read | perms::owner_write));
  CHECK_THROWS_WITH(write_cluster_key(path), mentions("never overwritten"));
  CHECK(read_file(path) == key);
  CHECK_THROWS_WITH(write_cluster_key(folder.path() / "no/key"), mentions("No such file"));
}

TEST_CASE("a key file survives editors, and a damaged one is explained") {
  const test::scratch_folder folder;
  write_cluster_key(folder.path() / "one");
  write_cluster_key(folder.path() / "other");
  const std::string key = read_file(folder.path() / "one");
  const std::string other = read_file(folder.path() / "other");
  const std::size_t split = key.find("-----BEGIN CERTIFICATE");
  const auto load = [&](const std::string& text) {
    tls_context::for_cluster(folder.write("edited", text));
  };

  std::string from_windows = "\xEF\xBB\xBF";
  for (const char letter : key)
    from_windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  CHECK_NOTHROW(load(from_windows));
  CHECK_NOTHROW(load("the lab's key\n\n" + key.substr(0, key.size() - 1)));
  CHECK_NOTHROW(load(key.substr(split) + key.substr(0, split)));

  CHECK_THROWS_WITH(load(""), mentions("no certificate"));
  CHECK_THROWS_WITH(load(key.substr(0, key.size() - 60)), mentions("no certificate"));
  CHECK_THROWS_WITH(load(key.substr(split)), mentions("no unencrypted private key"));
  CHECK_THROWS_WITH(load(other.substr(0, split) + key.substr(split)), mentions("does not belong"));
  CHECK_THROWS_WITH(tls_context::for_cluster(folder.path() / "gone"), mentions("No such file"));
}

} // namespace troupe::net
