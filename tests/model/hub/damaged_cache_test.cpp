#include "tests/model/hub/mock_hub.hpp"
#include "tests/support/catch.hpp"

namespace troupe::test {
namespace {

/// Changes one byte, a while after the file was written.
void damage(const fs::path& file) {
  const auto written = fs::last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out).seekp(1).put('\0');
  fs::last_write_time(file, written + 1s);
}

TEST_CASE_METHOD(mock_hub, "damaged weights are set aside and downloaded again") {
  const bool keeps_size = GENERATE(true, false);
  SECTION("cached by Troupe") {
    fetch_weights();
  }
  SECTION("cached as a plain copy") {
    settings.makes_links = false;
    CHECK_FALSE(fs::is_symlink(fetch_weights()));
    fs::remove(fetch_weights());
  }
  SECTION("cached by another tool") {
    cache_weights_alone();
  }
  const fs::path blob = folder / "blobs" / weights_id;
  if (keeps_size)
    damage(blob);
  else
    fs::resize_file(blob, weights.size() - 1);
  const std::string changed = contents(blob);
  store.take_requests();
  CHECK((contents(fetch_weights()) == weights));
  CHECK(store.take_requests().size() == 1);
  CHECK(std::ranges::any_of(fs::directory_iterator(blob.parent_path()),
                            [&](const fs::path& file) { return contents(file) == changed; }));
}

TEST_CASE_METHOD(mock_hub, "damaged weights that cannot be replaced are refused, and left") {
  const fs::path file = fetch_weights();
  damage(file);
  SECTION("offline") {
    settings.offline_by = "HF_HUB_OFFLINE";
  }
  SECTION("with the hub away") {
    hub.stop_listening();
  }
  CHECK_THROWS_WITH(fetch_weights(), mentions(weights_id + " is damaged"));
  CHECK(fs::file_size(file) == weights.size());
}

TEST_CASE_METHOD(mock_hub, "a cached file that may have been edited is refused, not overwritten") {
  settings.makes_links = GENERATE(true, false);
  const std::string name = settings.makes_links ? "config.json" : "model.safetensors";
  const fs::path file = open()->fetch(name);
  const std::string sound = contents(file);
  damage(file);
  CHECK_THROWS_WITH(open()->fetch(name), mentions("Delete it") && mentions(canonical(file)));
  CHECK((contents(file) != sound));
  fs::remove(canonical(file));
  CHECK((contents(open()->fetch(name)) == sound));
}

TEST_CASE_METHOD(mock_hub, "cached weights are read again only when their size or time changes") {
  const fs::path file = fetch_weights();
  const auto written = fs::last_write_time(file);
  settings.offline_by = "HF_HUB_OFFLINE";
  const auto fetch_without_reading = [&] {
    std::stop_source stopped; // Hashing ends at a stop request.
    stopped.request_stop();
    return open_model("owner/tiny", stopped.get_token(), settings)->fetch("model.safetensors");
  };
  CHECK(fetch_without_reading() == file);
  fs::last_write_time(file, std::chrono::floor<std::chrono::seconds>(written)); // As tar does.
  CHECK(fetch_without_reading() == file);

  fs::last_write_time(file, written + 1h);
  CHECK_THROWS_WITH(fetch_without_reading(), mentions("stopped"));
  CHECK(fetch_weights() == file);
  CHECK(fetch_without_reading() == file);
}

} // namespace
} // namespace troupe::test
