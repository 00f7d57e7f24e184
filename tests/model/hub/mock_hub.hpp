#pragma once

#include "model/hub/hub.hpp"
#include "model/hub/hub_settings.hpp"
#include "tests/net/mock_server.hpp"
#include "tests/support/scratch_folder.hpp"

#include <atomic>
#include <fstream>
#include <sstream>

namespace troupe::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// The ids are those that `git hash-object` and `sha256sum` print.
inline const std::string config = "{}\n";
inline const std::string config_id = "0967ef424bce6791893e9a57bb952f80fd536e93";
inline const std::string config_sha256 =
    "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356";
inline const std::string weights(1'100'000, 'a');
inline const std::string weights_id =
    "6aafaf4ef7899e48a5590041668ae9a810e9156a9924ea484e3594072192fbd4";
inline const std::string first_commit(40, '1');
inline const std::string second_commit(40, '2');

inline std::string contents(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

/// Answers a request before the mock does, and returns whether it did.
using mishap = std::function<bool(mock_exchange&)>;

/// A hub with one model, owner/tiny, whose weights are on a second server, and an empty cache.
struct mock_hub {
  scratch_folder cache;
  fs::path folder = cache.path() / "models--owner--tiny";
  fs::path part = folder / "blobs" / (weights_id + ".incomplete");
  std::string head_commit = first_commit;
  std::atomic<int> calls = 0;
  mishap at_hub = [](mock_exchange&) { return false; };
  mishap at_store = at_hub;
  mock_server store{[this](mock_exchange& exchange) { serve_weights(exchange); }};
  mock_server hub{[this](mock_exchange& exchange) { serve_hub(exchange); }};
  hub_settings settings{.endpoint = hub.url(), .cache = cache.path(), .first_retry_delay = 1ms};
  std::stop_source stop;
  scratch_folder notes;

  mock_hub() { setenv("XDG_CACHE_HOME", notes.path().c_str(), 1); }

  std::unique_ptr<model_source> open(const std::string& name = "owner/tiny") const {
    return open_model(name, stop.get_token(), settings);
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
    else if (path == "/api/models/owner/tiny/tree/" + first_commit + "?recursive=true")
      exchange.reply(200, {}, R"([{"type": "file", "path": "a"}, {"type": "directory", "path": "b"},
                                  {"type": "file", "path": "b/c"}])");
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

} // namespace troupe::test
