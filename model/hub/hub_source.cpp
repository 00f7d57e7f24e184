#include "model/hub/hub_source.hpp"

#include "model/hub/hub_client.hpp"
#include "model/hub/storage.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

class hub_source final : public model_source {
public:
  hub_source(const std::string& repository, const std::string& revision,
             const hub_settings& settings, const std::stop_token& stop)
      : settings_(settings), cache_(settings.cache, repository, settings.makes_links),
        client_(settings, repository, stop), stop_(stop),
        commit_(cache_.commit_of(revision).value_or("")),
        hub_is_away_(!settings.offline_by.empty()) {
    if (commit_.empty()) {
      commit_ = client_.resolve(revision);
      cache_.pin(revision, commit_);
    }
    was_cached_ = cache_.holds_weights(commit_);
    had_files_ = was_cached_ || fs::exists(cache_.path_of(commit_, "config.json"));
  }

  bool has(const std::string& file) override {
    if (const auto known = cache_.recall(commit_, file))
      return known->exists;
    try {
      return describe(file).exists;
    } catch (const std::runtime_error& error) {
      if (!was_cached_ || stop_.stop_requested())
        throw;
      throw std::runtime_error(fmt::format(
          "{}. The cache does not record whether the model has this file, and results depend on "
          "it. Start once with the hub in reach. Only if you know that the cache holds every file "
          "of the model, serve a copy of {} instead",
          error.what(), cache_.snapshot(commit_).string()));
    }
  }

  std::optional<bool> probe(const std::string& file, if_unrecorded then) override {
    if ((!had_files_ && !hub_is_away_) || cache_.recall(commit_, file))
      return has(file);
    if (then == if_unrecorded::give_up || hub_is_away_)
      return std::nullopt;
    try {
      return remember(file, client_.describe_if_reachable(commit_, file)).exists;
    } catch (const std::runtime_error& error) {
      check_stop(stop_);
      spdlog::info("cannot ask the hub whether the model has {}: {}", file, error.what());
      hub_is_away_ = true;
      return std::nullopt;
    }
  }

  std::vector<std::string> list() override {
    try {
      return client_.list(commit_);
    } catch (const std::exception&) {
      return files_under(cache_.snapshot(commit_));
    }
  }

  std::vector<std::string> gguf_parts() override { return {}; }

  fs::path fetch(const std::string& file) override {
    fs::path path = cache_.path_of(commit_, file);
    if (!fs::exists(path)) {
      const auto known = cache_.recall(commit_, file);
      const bool needs_hub = !known || (known->exists && !fs::exists(cache_.blob(known->id)));
      client_.download(cache_, commit_, file, existing(needs_hub ? describe(file) : *known));
    }
    if (!cache_.is_sound(commit_, file, stop_))
      mend(file);
    return path;
  }

  std::string sha256(const std::string& file) override {
    const auto known = cache_.recall(commit_, file);
    const std::string id = existing(known ? *known : describe(file)).id;
    return id.size() == sha256_digits ? id : remembered_sha256(fetch(file), stop_);
  }

private:
  static file_facts existing(file_facts facts) {
    if (!facts.exists)
      throw std::runtime_error("the model has no such file on the hub");
    return facts;
  }

  file_facts remember(const std::string& file, file_facts facts) {
    cache_.remember(commit_, file, facts);
    return described_[file] = std::move(facts);
  }

  file_facts describe(const std::string& file) {
    const auto found = described_.find(file);
    return found != described_.end() ? found->second
                                     : remember(file, client_.describe(commit_, file));
  }

  /// Replaces or refuses a cached file that does not match its checksum.
  void mend(const std::string& file) {
    const std::string changed = fs::canonical(cache_.path_of(commit_, file));
    // Anything but a link to weights is more likely someone's own edit than damage.
    if (!file.ends_with(".safetensors") || !fs::is_symlink(cache_.path_of(commit_, file)))
      throw std::runtime_error(fmt::format(
          "{} was edited or damaged: it does not match its checksum. Delete it to have it "
          "downloaded again; or, to serve it as it is, name the folder {}",
          changed, cache_.snapshot(commit_).string()));
    try {
      if (!settings_.offline_by.empty())
        throw std::runtime_error(settings_.offline_by + " is set");
      const file_facts facts = existing(describe(file));
      spdlog::warn("{} is damaged: it does not match its checksum", changed);
      client_.download(cache_, commit_, file, facts);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("{} is damaged: it does not match its checksum. It "
                                           "cannot be downloaded again, since {}",
                                           changed, error.what()));
    }
  }

  hub_settings settings_;
  hub_cache cache_;
  hub_client client_;
  std::stop_token stop_;
  std::string commit_;
  std::map<std::string, file_facts> described_;
  bool hub_is_away_;
  /// Whether the cache held the model's weights before this start, and whether it held anything.
  bool was_cached_ = false;
  bool had_files_ = false;
};

} // namespace

std::unique_ptr<model_source> open_hub_source(const std::string& repository,
                                              const std::string& revision,
                                              const hub_settings& settings,
                                              const std::stop_token& stop) {
  return std::make_unique<hub_source>(repository, revision, settings, stop);
}

} // namespace troupe::hub
