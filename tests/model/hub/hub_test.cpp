#include "model/hub/hub.hpp"

#include "model/hub/hub_settings.hpp"
#include "tests/net/mock_server.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

#include <atomic>
#include <fstream>
#include <sstream>

namespace troupe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::header_map;
using test::mock_exchange;
using test::mock_request;

// The ids are those that `git hash-object` and `sha256sum` print.
const std::string config = "{}\n";
const std::string config_id = "0967ef424bce6791893e9a57bb952f80fd536e93";
const std::string config_sha256 =
    "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356";
const std::string weights(1'000'000, 'a');
const std::string weights_id = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
const std::string first_commit(40, '1');
const std::string second_commit(40, '2');

std::string contents(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

/// Answers a request before the mock does, and returns whether it did.
using mishap = std::function<bool(mock_exchange&)>;

/// A hub with one model, owner/tiny, whose weights are on a second server, and an empty cache.
struct mock_hub {
  test::scratch_folder cache;
  fs::path folder = cache.path() / "models--owner--tiny";
  fs::path part = folder / "blobs" / (weights_id + ".incomplete");
  std::string head_commit = first_commit;
  std::atomic<int> calls = 0;
  mishap at_hub = [](mock_exchange&) { return false; };
  mishap at_store = at_hub;
  test::mock_server store{[this](mock_exchange& exchange) { serve_weights(exchange); }};
  test::mock_server hub{[this](mock_exchange& exchange) { serve_hub(exchange); }};
  hub_settings settings{.endpoint = hub.url(), .cache = cache.path(), .first_retry_delay = 1ms};
  std::stop_source stop;

  std::unique_ptr<model_source> open(const std::string& name = "owner/tiny") const {
    return open_model(name, settings, stop.get_token());
  }

  fs::path fetch_weights() const { return open()->fetch("model.safetensors"); }

  /// What another tool leaves: the weights, and no word on the files that the model lacks.
  void cache_weights_alone() const {
    const fs::path snapshot = folder / "snapshots" / first_commit;
    cache.write(folder / "refs/main", first_commit);
    cache.write(folder / "blobs" / weights_id, weights);
    fs::create_directories(snapshot);
    fs::create_symlink("../../blobs/" + weights_id, snapshot / "model.safetensors");
  }

  void serve_weights(mock_exchange& exchange) const {
    if (at_store(exchange))
      return;
    const std::string range = exchange.request.headers["range"];
    const std::size_t from = range.empty() ? 0 : std::stoul(range.substr(range.find('=') + 1));
    if (from >= weights.size())
      exchange.reply(416, {}, "no such range");
    else
      exchange.reply(range.empty() ? 200 : 206, {}, weights.substr(from));
  }

  void serve_hub(mock_exchange& exchange) const {
    if (at_hub(exchange))
      return;
    const std::string& path = exchange.request.path;
    const std::string revision = fs::path(path).parent_path().filename();
    const auto reply = [&](int status, header_map headers, const std::string& body = "") {
      headers["X-Repo-Commit"] = revision.size() == 40 ? revision : head_commit;
      exchange.reply(status, headers, body);
    };
    if (path.starts_with("/owner/renamed/"))
      exchange.reply(307, {{"Location", "/owner/tiny" + path.substr(path.find("/resolve"))}});
    else if (!path.starts_with("/owner/tiny/resolve/"))
      exchange.reply(401, {{"X-Error-Message", "Invalid username or password."}});
    else if (revision != "main" && revision != "refs%2Fpr%2F1" && revision.size() != 40)
      exchange.reply(404, {{"X-Error-Code", "RevisionNotFound"}});
    else if (path.ends_with("/config.json"))
      reply(200, {{"ETag", "W/\"" + config_id + "\""}}, config);
    else if (path.ends_with("/model.safetensors"))
      reply(302, {{"Location", store.url()},
                  {"X-Linked-ETag", "\"" + weights_id + "\""},
                  {"X-Linked-Size", std::to_string(weights.size())}});
    else
      reply(404, {{"X-Error-Code", "EntryNotFound"}});
  }
};

TEST_CASE_METHOD(mock_hub, "a download fills the cache as Hugging Face's tools do") {
  const auto model = open();
  CHECK(model->fetch("config.json") == folder / "snapshots" / first_commit / "config.json");
  CHECK(contents(model->fetch("config.json")) == config);
  CHECK(model->sha256("config.json") == config_sha256);
  CHECK(fs::read_symlink(model->fetch("model.safetensors")) == "../../blobs/" + weights_id);
  CHECK((contents(model->fetch("model.safetensors")) == weights));
  CHECK_FALSE(model->has("chat_template.jinja"));
  CHECK_THROWS_WITH(model->fetch("extra.json"), mentions("extra.json") && mentions("no such file"));

  CHECK(contents(folder / "refs/main") == first_commit);
  CHECK(fs::exists(folder / ".no_exist" / first_commit / "chat_template.jinja"));
  CHECK(fs::exists(cache.path() / ".locks/models--owner--tiny" / (weights_id + ".lock")));
  CHECK_FALSE(fs::exists(part));
}

TEST_CASE_METHOD(mock_hub, "the hash of weights needs no download and later no network") {
  CHECK(open()->has("model.safetensors"));
  CHECK(open()->sha256("model.safetensors") == weights_id);
  CHECK(store.take_requests().empty());
  settings.offline = true;
  CHECK(open()->sha256("model.safetensors") == weights_id);
  CHECK_THROWS_WITH(fetch_weights(), mentions("HF_HUB_OFFLINE"));
}

TEST_CASE_METHOD(mock_hub, "a cached model asks nothing and updates only when told to") {
  const fs::path first = fetch_weights();
  CHECK_FALSE(open()->has("chat_template.jinja"));
  hub.take_requests();
  store.take_requests();
  head_commit = second_commit;

  CHECK(fetch_weights() == first);
  CHECK_FALSE(open()->has("chat_template.jinja"));
  CHECK(hub.take_requests().empty());
  CHECK(open()->fetch("config.json").parent_path().filename() == first_commit);

  const std::string revision = GENERATE(as<std::string>(), second_commit, "refs/pr/1");
  const fs::path second = open("owner/tiny@" + revision)->fetch("model.safetensors");
  CHECK(second.parent_path().filename() == second_commit);
  CHECK(store.take_requests().empty()); // The weights did not change.
}

TEST_CASE_METHOD(mock_hub, "a model cached by another tool starts while the hub is away") {
  cache_weights_alone();
  settings.optional_timeout = 20ms;
  settings.first_retry_delay = 1h;
  SECTION("refusing connections") {
    hub.stop_listening();
  }
  SECTION("never answering") {
    at_hub = [](mock_exchange& exchange) {
      exchange.wait_for_hang_up();
      return true;
    };
  }
  SECTION("replaced by a server that knows nothing") {
    at_hub = [](mock_exchange& exchange) {
      exchange.reply(404);
      return true;
    };
  }
  const auto model = open();
  CHECK_FALSE(model->has("chat_template.jinja"));
  CHECK_FALSE(model->has("generation_config.json"));
  CHECK(model->sha256("model.safetensors") == weights_id);
  for (const mock_request& request : hub.take_requests())
    CHECK_THAT(request.path, !mentions("generation_config.json"));
  CHECK_FALSE(fs::exists(folder / ".no_exist"));
}

TEST_CASE_METHOD(mock_hub, "another tool's list of files settles what a model has") {
  cache_weights_alone();
  cache.write(folder / "trees" / (first_commit + ".json"),
              R"({"format_version": 1, "files": {"shard": {"lfs_sha256": ")" + config_sha256 +
                  R"(", "blob_id": ")" + config_id + R"("}}})");
  CHECK_FALSE(open()->has("chat_template.jinja"));
  CHECK(open()->sha256("shard") == config_sha256);
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(mock_hub, "a half-cached model does not guess while the hub is away") {
  open()->fetch("config.json");
  hub.stop_listening();
  CHECK_THROWS_WITH(open()->has("generation_config.json"), mentions(hub.url()));
}

TEST_CASE_METHOD(mock_hub, "a mirror's bare 404 means that a file is absent") {
  at_hub = [](mock_exchange& exchange) {
    const bool absent = exchange.request.path.ends_with(".jinja");
    if (absent)
      exchange.reply(404);
    return absent;
  };
  CHECK_FALSE(open()->has("chat_template.jinja"));
}

TEST_CASE_METHOD(mock_hub, "a download outlasts any number of cuts while it makes progress") {
  at_store = [this](mock_exchange& exchange) {
    const int call = calls++;
    if (call < 8) {
      exchange.send_head(call == 0 ? 200 : 206, {{"Content-Length", "999999"}});
      exchange.send(weights.substr(0, 1000));
    } else if (call == 8) {
      exchange.reply(503, {}, "busy");
    }
    return call <= 8;
  };
  CHECK((contents(fetch_weights()) == weights));
  CHECK(store.take_requests().back().headers["range"] == "bytes=8000-");
}

TEST_CASE_METHOD(mock_hub, "whatever an earlier run left behind the result is right") {
  const std::size_t size = GENERATE(10U, 1'000'000U, 1'000'010U);
  const char filling = GENERATE('a', '?');
  cache.write(part, std::string(size, filling));
  CHECK((contents(fetch_weights()) == weights));
  const bool was_usable = filling == 'a' && size <= weights.size();
  CHECK(store.take_requests().size() == (was_usable ? 1 : 2));
}

TEST_CASE_METHOD(mock_hub, "a server that ignores ranges is read from the start") {
  cache.write(part, weights.substr(0, 10));
  at_store = [](mock_exchange& exchange) {
    exchange.reply(200, {}, weights);
    return true;
  };
  CHECK((contents(fetch_weights()) == weights));
  CHECK(store.take_requests().size() == 1);
}

TEST_CASE_METHOD(mock_hub, "a file that fails its checksum never enters the cache") {
  const std::string file = GENERATE("config.json", "model.safetensors");
  at_hub = [&](mock_exchange& exchange) {
    if (exchange.request.method == "GET")
      exchange.reply(200, {}, std::string((file == "config.json" ? config : weights).size(), '?'));
    return exchange.request.method == "GET";
  };
  CHECK_THROWS_WITH(open()->fetch(file), mentions(file) && mentions("checksum"));
  CHECK(fs::is_empty(folder / "snapshots" / first_commit));
}

TEST_CASE_METHOD(mock_hub, "a hub that keeps failing is given up on") {
  at_hub = [](mock_exchange& exchange) {
    exchange.reply(503);
    return true;
  };
  CHECK_THROWS_WITH(open(), mentions("owner/tiny") && mentions("503"));
  CHECK(hub.take_requests().size() == 5);
}

TEST_CASE_METHOD(mock_hub, "a gated model needs a token which goes to the hub alone") {
  at_hub = [](mock_exchange& exchange) {
    const bool refused = exchange.request.headers["authorization"] != "Bearer hf_right";
    if (refused)
      exchange.reply(403, {{"X-Error-Code", "GatedRepo"}});
    return refused;
  };
  CHECK_THROWS_WITH(open(), mentions("Accept its licence") && mentions("HF_TOKEN"));
  settings.token = "hf_wrong";
  CHECK_THROWS_WITH(open(), mentions("no access") && !mentions("hf_wrong"));
  settings.token = "hf_right";
  CHECK((contents(open("owner/renamed")->fetch("model.safetensors")) == weights));
  CHECK_FALSE(store.take_requests().at(0).headers.contains("authorization"));
}

TEST_CASE_METHOD(mock_hub, "a mistyped name says what is wrong and leaves nothing behind") {
  CHECK_THROWS_WITH(open("owner/tiyn"), mentions("owner/tiyn") && mentions("Check the name"));
  CHECK_THROWS_WITH(open("owner/tiny@mian"), mentions("no such branch"));
  hub.take_requests();
  for (const char* name : {"./models/tiny", "/no/such/folder", "a/b/c", "owner/../x", ""})
    CHECK_THROWS_WITH(open(name), mentions("neither a folder"));
  for (const char* name : {"owner/tiny@", "owner/tiny@../../x", "owner/tiny@/x"})
    CHECK_THROWS_WITH(open(name), mentions("not a branch"));
  CHECK(hub.take_requests().empty());
  CHECK(fs::is_empty(cache.path()));
}

TEST_CASE_METHOD(mock_hub, "no name leads out of the model's folder") {
  const auto model = open(GENERATE(true, false) ? "owner/tiny" : cache.path().string());
  for (const char* file : {"../x", "a/../../x", "/x", ""}) {
    CHECK_THROWS_WITH(model->has(file), mentions("not a name inside"));
    CHECK_THROWS_WITH(model->fetch(file), mentions("not a name inside"));
    CHECK_THROWS_WITH(model->sha256(file), mentions("not a name inside"));
  }
}

TEST_CASE_METHOD(mock_hub, "what the hub says of a file is checked before it is used") {
  const auto model = open();
  at_hub = [](mock_exchange& exchange) {
    const bool huge = exchange.request.path.ends_with("huge");
    exchange.reply(
        200, {{"ETag", huge ? weights_id : "../../x"}, {"X-Linked-Size", "1000000000000000000"}});
    return true;
  };
  CHECK_THROWS_WITH(model->fetch("odd"), mentions("no checksum"));
  CHECK_THROWS_WITH(model->fetch("huge"), mentions("make room"));
}

TEST_CASE_METHOD(mock_hub, "a disk that fills during a download is reported at once") {
  fs::create_directories(part.parent_path());
  fs::create_symlink("/dev/full", part);
  CHECK_THROWS_WITH(fetch_weights(), mentions("No space left on device"));
  CHECK(store.take_requests().size() == 1);
}

TEST_CASE_METHOD(mock_hub, "several downloaders at once fetch a file once") {
  std::vector<std::string> results(4);
  {
    std::vector<std::jthread> downloaders;
    downloaders.reserve(results.size());
    for (std::string& result : results)
      downloaders.emplace_back([&] { result = contents(fetch_weights()); });
  }
  CHECK((results == std::vector(4, weights)));
  CHECK(store.take_requests().size() == 1);
}

TEST_CASE_METHOD(mock_hub, "a stop request ends a download and the wait for a retry") {
  settings.first_retry_delay = 1h;
  const bool hangs = GENERATE(true, false);
  at_store = [&](mock_exchange& exchange) {
    if (!hangs) {
      exchange.reply(429);
      exchange.wait_for_hang_up();
    }
    stop.request_stop();
    exchange.wait_for_hang_up();
    return true;
  };
  CHECK_THROWS_WITH(fetch_weights(), mentions("stopped"));
}

TEST_CASE("a folder's large files are hashed once until they change") {
  const test::scratch_folder folder;
  setenv("XDG_CACHE_HOME", (folder.path() / "cache").c_str(), 1);
  const std::string before(2'000'000, 'a');
  const std::string after(2'000'000, 'b');
  const fs::path file = folder.write("model.safetensors", before);
  const auto hash = [&] { return open_model(folder.path())->sha256("model.safetensors"); };

  std::stop_source stop;
  stop.request_stop();
  const auto stopped = open_model(folder.path(), stop.get_token());
  CHECK_THROWS_WITH(stopped->sha256("model.safetensors"), mentions("stopped"));
  CHECK(hash() == sha256_hex(before));
  CHECK(stopped->sha256("model.safetensors") == sha256_hex(before)); // It read nothing.

  const auto written = fs::last_write_time(file);
  fs::last_write_time(folder.write("model.safetensors", after), written + 1s);
  CHECK(hash() == sha256_hex(after));

  setenv("XDG_CACHE_HOME", (file / "unwritable").c_str(), 1);
  CHECK(hash() == sha256_hex(after));
  CHECK(sha256_hex(weights) == weights_id);
}

TEST_CASE("a folder names what it lacks") {
  const test::scratch_folder folder;
  const auto model = open_model(folder.path());
  CHECK_FALSE(model->has("config.json"));
  CHECK_THROWS_WITH(model->fetch("config.json"),
                    mentions("config.json") && mentions(folder.path()));
  fs::create_symlink("gone", folder.path() / "tokenizer.json");
  CHECK_THROWS_WITH(model->fetch("tokenizer.json"), mentions("link"));
  CHECK_THROWS_WITH(open_model(folder.write("model.gguf", "")), mentions("it is a file"));
}

TEST_CASE("settings come from Hugging Face's variables and saved token") {
  const test::scratch_folder home;
  for (const char* variable : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                               "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "XDG_CACHE_HOME"})
    unsetenv(variable);
  setenv("HOME", home.path().c_str(), 1);
  CHECK(hub_settings::from_environment().cache == home.path() / ".cache/huggingface/hub");
  CHECK_FALSE(hub_settings::from_environment().offline);

  setenv("HF_HOME", "~/hf", 1);
  home.write("hf/token", "hf_saved\r\n");
  CHECK(hub_settings::from_environment().cache == home.path() / "hf/hub");
  CHECK(hub_settings::from_environment().token == "hf_saved");

  setenv("HF_HUB_CACHE", "/models", 1);
  setenv("HF_TOKEN", "hf_given\n", 1);
  setenv("HF_HUB_OFFLINE", "True", 1);
  setenv("HF_ENDPOINT", "https://mirror.example/", 1);
  const hub_settings settings = hub_settings::from_environment();
  CHECK(settings.cache == "/models");
  CHECK(settings.token == "hf_given");
  CHECK(settings.offline);
  CHECK(settings.endpoint == "https://mirror.example");
}

} // namespace
} // namespace troupe
