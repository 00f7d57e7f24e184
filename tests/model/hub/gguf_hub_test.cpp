#include "tests/model/hub/mock_hub.hpp"
#include "tests/support/catch.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

namespace troupe::test {
namespace {

using names = std::vector<std::string>;

/// A hub whose model has `files`, which it lists two to a page. Each holds its own name.
struct gguf_hub : mock_hub {
  names files{"README.md", "Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf",
              "m-Q2_K.gguf", "m-Q4_K_M.gguf"};
  const names split_parts{files[1], files[2]};
  const std::string tree = "/api/models/owner/tiny/tree/" + first_commit;
  const fs::path snapshot = folder / "snapshots" / first_commit;
  /// The host in the links to further pages.
  std::string linked_host = hub.url();
  bool is_mirror = false;
  mishap at_tree = at_hub;

  gguf_hub() {
    at_hub = [this](mock_exchange& exchange) {
      const std::string& path = exchange.request.path;
      if (path.starts_with(tree))
        serve_page(exchange);
      else if (path.starts_with("/api/models/owner/tiny/revision/"))
        exchange.reply(200, {}, fmt::format(R"({{"sha": "{}"}})", first_commit));
      else
        serve_file(exchange);
      return true;
    };
  }

  void serve_page(mock_exchange& exchange) const {
    if (at_tree(exchange))
      return;
    const std::string& path = exchange.request.path;
    const std::size_t start =
        path.ends_with("true") ? 0 : std::stoul(path.substr(path.rfind('=') + 1));
    boost::json::array page{{{"type", "directory"}, {"path", "folder-Q4_K_M.gguf"}}};
    for (std::size_t i = start; i < std::min(start + 2, files.size()); ++i)
      page.push_back({{"type", "file"}, {"path", files[i]}});
    std::string links = fmt::format(R"(<{}{}?recursive=true>; rel="first")", linked_host, tree);
    if (start + 2 < files.size())
      links += fmt::format(R"(, <{}{}?recursive=true&cursor={}>; rel="next")", linked_host, tree,
                           start + 2);
    exchange.reply(200, {{"Link", links}}, serialize(page));
  }

  void serve_file(mock_exchange& exchange) const {
    const std::string& path = exchange.request.path;
    const std::string file = path.substr(path.find('/', std::strlen("/owner/tiny/resolve/")) + 1);
    if (std::ranges::find(files, file) != files.end())
      exchange.reply(200, {{"X-Repo-Commit", first_commit}, {"ETag", sha256_hex(file)}}, file);
    else if (is_mirror)
      exchange.reply(404);
    else
      exchange.reply(404, {{"X-Repo-Commit", first_commit}, {"X-Error-Code", "EntryNotFound"}});
  }

  /// Fetches the chosen parts, and returns what they hold.
  names load(const std::string& suffix = "") const {
    const auto model = open("owner/tiny" + suffix);
    names held;
    for (const std::string& file : model->gguf_parts()) {
      held.push_back(contents(model->fetch(file)));
      CHECK(model->sha256(file) == sha256_hex(file));
    }
    return held;
  }

  /// What llama.cpp leaves: the file, and no word on the others.
  void cache_alone(const std::string& file) const {
    cache.write(folder / "refs/main", first_commit);
    const fs::path blob = cache.write(folder / "blobs" / sha256_hex(file), file);
    fs::create_directories((snapshot / file).parent_path());
    fs::create_symlink(blob, snapshot / file);
  }
};

TEST_CASE_METHOD(gguf_hub, "only the chosen GGUF files are fetched, from any page of the listing") {
  is_mirror = GENERATE(false, true);
  if (GENERATE(false, true))
    files.emplace_back("config.json");
  CHECK(load() == names{"m-Q4_K_M.gguf"});
  CHECK(std::distance(fs::directory_iterator(folder / "blobs"), {}) == 1);
  CHECK(load(":q8_0") == split_parts);
  CHECK(std::distance(fs::directory_iterator(folder / "blobs"), {}) == 3);
}

TEST_CASE_METHOD(gguf_hub, "a tag may come before or after the revision") {
  CHECK(load(GENERATE(":Q2_K@v2", "@v2:Q2_K", "@v2:m-Q2_K.gguf", ":m-Q2_K.gguf@v2")) ==
        names{"m-Q2_K.gguf"});
  CHECK(contents(folder / "refs/v2") == first_commit);
  CHECK_THROWS_WITH(load("@v2:Q3_K"), mentions("owner/tiny@v2:Q2_K") && mentions(first_commit));
}

TEST_CASE_METHOD(gguf_hub, "a cached GGUF model asks nothing, and stands in for no other") {
  CHECK(load(":Q8_0") == split_parts);
  hub.take_requests();
  CHECK(load(":Q8_0") == split_parts);
  CHECK(hub.take_requests().empty());
  settings.offline_by = "HF_HUB_OFFLINE";
  CHECK(load(":Q8_0") == split_parts);
  CHECK_THROWS_WITH(load(), mentions("m-Q4_K_M.gguf") && mentions("HF_HUB_OFFLINE"));
  CHECK_THROWS_WITH(load(":Q2_K"), mentions("m-Q2_K.gguf") && mentions("HF_HUB_OFFLINE"));
}

TEST_CASE_METHOD(gguf_hub, "another tool's GGUF files start by their tag with the hub away") {
  cache_alone("m-Q2_K.gguf");
  cache_alone(split_parts[0]);
  SECTION("forbidden") {
    settings.offline_by = "HF_HUB_OFFLINE";
  }
  SECTION("refusing connections") {
    hub.stop_listening();
  }
  SECTION("never answering") {
    settings.answer_timeout = settings.stall_timeout = 20ms;
    at_hub = [](mock_exchange& exchange) {
      exchange.wait_for_hang_up();
      return true;
    };
  }
  CHECK(load(":Q2_K") == names{"m-Q2_K.gguf"});
  CHECK_THROWS_WITH(load(), mentions("default is unknown") && mentions("owner/tiny:Q2_K"));
  CHECK_THROWS_WITH(load(":Q4_K_M"), mentions("cannot list") && mentions("owner/tiny:Q2_K"));
  CHECK_THROWS_WITH(load(":Q8_0"), mentions("missing: " + split_parts[1]));
}

TEST_CASE_METHOD(gguf_hub, "cached parts spare the whole file, if they are all there") {
  const std::string whole = files.emplace_back("Q8_0/m-Q8_0.gguf");
  cache_alone(split_parts[0]);
  SECTION("one is missing") {
    CHECK(load(":Q8_0") == names{whole});
  }
  SECTION("all are there") {
    cache_alone(split_parts[1]);
    for (const char* offline_by : {"HF_HUB_OFFLINE", "", "HF_HUB_OFFLINE"}) {
      settings.offline_by = offline_by;
      CHECK(load(":Q8_0") == split_parts);
    }
    settings.offline_by.clear();
    CHECK(load(":" + whole) == names{whole});
    CHECK(load(":Q8_0") == names{whole});
  }
}

TEST_CASE_METHOD(gguf_hub, "a cached UD variant does not stand in for the plain file") {
  cache_alone(files.emplace_back("m-UD-Q4_K_M.gguf"));
  settings.offline_by = "HF_HUB_OFFLINE";
  CHECK_THROWS_WITH(load(":Q4_K_M"), mentions("name owner/tiny:UD-Q4_K_M"));
  CHECK(load(":UD-Q4_K_M") == names{"m-UD-Q4_K_M.gguf"});
  settings.offline_by.clear();
  CHECK(load(":Q4_K_M") == names{"m-Q4_K_M.gguf"});
}

TEST_CASE_METHOD(gguf_hub, "a mirror's outage is not recorded as the absence of a file") {
  is_mirror = true;
  files = {"config.json", "model.safetensors"};
  const auto [lost, lists_nothing] = GENERATE(table<std::string, bool>(
      {{"/resolve/", false}, {"/resolve/", true}, {"/model.safetensors", false}}));
  const bool is_pinned = GENERATE(false, true);
  CAPTURE(lost, lists_nothing, is_pinned);
  if (is_pinned)
    open();
  const mishap in_order = at_hub;
  at_hub = [&](mock_exchange& exchange) {
    if (exchange.request.path.find(lost) != std::string::npos)
      exchange.reply(404);
    else if (lists_nothing && exchange.request.path.starts_with(tree))
      exchange.reply(200, {}, "[]");
    else
      in_order(exchange);
    return true;
  };
  CHECK_THROWS_WITH(load(), mentions("answered 404"));
  CHECK_FALSE(fs::exists(folder / ".no_exist"));
  if (!is_pinned && lost == "/resolve/")
    CHECK_FALSE(fs::exists(folder));
  at_hub = in_order;
  CHECK(contents(fetch_weights()) == "model.safetensors");
  CHECK_FALSE(open()->has("chat_template.jinja"));
  CHECK(fs::exists(folder / ".no_exist" / first_commit / "chat_template.jinja"));
}

TEST_CASE_METHOD(gguf_hub, "a mirror without listings still tells that a file is absent") {
  is_mirror = true;
  files = {"config.json"};
  at_tree = [status = GENERATE(404, 501)](mock_exchange& exchange) {
    exchange.reply(status);
    return true;
  };
  CHECK_FALSE(open()->has("chat_template.jinja"));
}

TEST_CASE_METHOD(gguf_hub, "the default is settled by the hub, or by huggingface_hub's list") {
  cache_alone("m-Q4_K_M.gguf");
  if (GENERATE(true, false))
    CHECK(load() == names{"m-Q4_K_M.gguf"});
  else
    cache.write(folder / "trees" / (first_commit + ".json"),
                R"({"format_version": 1, "files": {"m-Q2_K.gguf": {}, "m-Q4_K_M.gguf": {}}})");
  settings.offline_by = "HF_HUB_OFFLINE";
  CHECK(load() == names{"m-Q4_K_M.gguf"});
}

TEST_CASE_METHOD(gguf_hub, "safetensors are served without a tag, and cost no further request") {
  files.insert(files.end(),
               {"config.json", GENERATE("model.safetensors", "model.safetensors.index.json")});
  const auto start = [&](bool asks_for_gguf) {
    const auto model = open();
    if (asks_for_gguf)
      CHECK(model->gguf_parts().empty());
    model->has("config.json");
    if (!model->has("model.safetensors"))
      model->has("model.safetensors.index.json");
    return hub.take_requests().size();
  };
  const std::size_t requests = start(false);
  fs::remove_all(folder);
  CHECK(start(true) == requests);
  CHECK(start(true) == 0);

  fs::remove_all(folder);
  cache_alone("m-Q4_K_M.gguf");
  CHECK(load().empty());
  CHECK(load(":Q4_K_M") == names{"m-Q4_K_M.gguf"});
}

TEST_CASE_METHOD(gguf_hub, "a link to a further page leads to no other host") {
  settings.token = "hf_secret";
  linked_host = store.url();
  CHECK(load() == names{"m-Q4_K_M.gguf"});
  CHECK(store.take_requests().empty());
  CHECK(hub.take_requests().back().headers["authorization"] == "Bearer hf_secret");
}

TEST_CASE_METHOD(gguf_hub, "a listing is asked for again, and kept only when it is whole") {
  cache_alone("m-Q4_K_M.gguf");
  const auto [link, body, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"<?cursor=0>; rel=next", "[]", "more than 100 pages"},
      {"</more>; rel=next", "[]", "no query"},
      {"", "<html>", "no list of files"},
      {"", R"([{"type": "file", "path": 1}])", "no list of files"},
  }));
  at_tree = [&](mock_exchange& exchange) {
    exchange.reply(200, {{"Link", link}}, body);
    return true;
  };
  CHECK_THROWS_WITH(load(":Q2_K"), mentions(cause));
  at_tree = [this](mock_exchange& exchange) {
    const bool fails = calls++ == 1;
    if (fails)
      exchange.reply(503);
    return fails;
  };
  CHECK(load(":Q2_K") == names{"m-Q2_K.gguf"});
}

TEST_CASE_METHOD(gguf_hub,
                 "a listed name that leads out of the cache or holds a control is left out") {
  files = {"../../x-Q4_K_M.gguf",
           "/x-Q4_K_M.gguf",
           "x\033[2J-Q4_K_M.gguf",
           "x\n-Q4_K_M.gguf",
           std::string(2000, 'x') + "-Q4_K_M.gguf",
           "m-Q2_K.gguf"};
  CHECK(load() == names{"m-Q2_K.gguf"});
  CHECK_THROWS_WITH(load(":Q4_K_M"), mentions("Name one: owner/tiny:Q2_K ("));
}

TEST_CASE_METHOD(gguf_hub, "a damaged GGUF file is downloaded again") {
  cache_alone("m-Q2_K.gguf");
  fs::resize_file(snapshot / "m-Q2_K.gguf", 3);
  CHECK(load(":Q2_K") == names{"m-Q2_K.gguf"});
}

} // namespace
} // namespace troupe::test
