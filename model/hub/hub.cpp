#include "model/hub/hub.hpp"

#include "model/hub/hub_client.hpp"
#include "model/hub/storage.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <sstream>

namespace troupe {
namespace {

namespace fs = std::filesystem;
using hub::file_facts;

class folder_source final : public model_source {
public:
  folder_source(const fs::path& folder, std::stop_token stop)
      : folder_(fs::absolute(folder)), stop_(std::move(stop)) {}

  /// A broken link counts, so that fetch reports it and the file is not quietly done without.
  bool has(const std::string& file) override {
    hub::require_contained(file);
    return fs::exists(fs::symlink_status(folder_ / file));
  }

  fs::path fetch(const std::string& file) override {
    if (!has(file))
      throw std::runtime_error("the folder has no such file");
    if (!fs::is_regular_file(folder_ / file))
      throw std::runtime_error("it is neither a file nor a link to one");
    return folder_ / file;
  }

  std::string sha256(const std::string& file) override {
    return hub::remembered_sha256(fetch(file), stop_);
  }

private:
  fs::path folder_;
  std::stop_token stop_;
};

/// Asks the hub only what the cache cannot tell, and only about the commit that the cache holds.
class hub_source final : public model_source {
public:
  hub_source(const std::string& repository, const std::string& revision,
             const hub_settings& settings, const std::stop_token& stop)
      : cache_(settings.cache, repository), client_(settings, repository, stop), stop_(stop),
        commit_(cache_.commit_of(revision).value_or("")), hub_is_away_(settings.offline) {
    if (commit_.empty()) {
      commit_ = client_.resolve(revision);
      cache_.pin(revision, commit_);
    }
    was_cached_ = cache_.holds_weights(commit_);
  }

  bool has(const std::string& file) override {
    hub::require_contained(file);
    if (const auto known = cache_.recall(commit_, file))
      return known->exists;
    return was_cached_ ? has_optional(file) : describe(file).exists;
  }

  fs::path fetch(const std::string& file) override {
    hub::require_contained(file);
    fs::path place = cache_.place(commit_, file);
    if (!fs::exists(place)) {
      const auto known = cache_.recall(commit_, file);
      const bool needs_hub = !known || (known->exists && !fs::exists(cache_.blob(known->id)));
      client_.download(cache_, commit_, file, existing(needs_hub ? describe(file) : *known));
    }
    return place;
  }

  std::string sha256(const std::string& file) override {
    hub::require_contained(file);
    const auto known = cache_.recall(commit_, file);
    const std::string id = existing(known ? *known : describe(file)).id;
    return id.size() == hub::sha256_digits ? id : hub::remembered_sha256(fetch(file), stop_);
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

  /// Other tools do not always record which files a model lacks. Once its weights are here, the
  /// model has to start whether or not the hub can settle that.
  bool has_optional(const std::string& file) {
    if (hub_is_away_)
      return false;
    try {
      return remember(file, client_.describe_quickly(commit_, file)).exists;
    } catch (const std::runtime_error& error) {
      hub::check_stop(stop_);
      spdlog::warn(
          "cannot ask the hub whether the model has {}, so using the cached files alone: {}", file,
          error.what());
      hub_is_away_ = true;
      return false;
    }
  }

  hub::hub_cache cache_;
  hub::hub_client client_;
  std::stop_token stop_;
  std::string commit_;
  std::map<std::string, file_facts> described_;
  bool hub_is_away_;
  bool was_cached_ = false;
};

/// Adds the names of the file and the model to another source's failures.
class explained_source final : public model_source {
public:
  explained_source(std::string name, std::unique_ptr<model_source> source)
      : name_(std::move(name)), source_(std::move(source)) {}

  bool has(const std::string& file) override { return call(&model_source::has, file); }
  fs::path fetch(const std::string& file) override { return call(&model_source::fetch, file); }
  std::string sha256(const std::string& file) override { return call(&model_source::sha256, file); }

private:
  template <class Result>
  Result call(Result (model_source::*operation)(const std::string&), const std::string& file) {
    try {
      return (*source_.*operation)(file);
    } catch (const std::runtime_error& error) {
      std::string shown = file; // It may come from the model's own index.
      std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
      throw std::runtime_error(fmt::format("cannot get {} of {}: {}", shown, name_, error.what()));
    }
  }

  std::string name_;
  std::unique_ptr<model_source> source_;
};

/// The hub's rule: "name" or "owner/name", in letters, digits and single marks between them.
bool is_hub_name(const std::string& name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_part = [&](std::string_view part) {
    return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
           std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
           part.find("--") == part.npos && part.find("..") == part.npos;
  };
  const std::size_t slash = name.find('/');
  return is_part(name.substr(0, slash)) && (slash == name.npos || is_part(name.substr(slash + 1)));
}

std::unique_ptr<model_source> open_source(const std::string& name, const hub_settings& settings,
                                          const std::stop_token& stop) {
  std::error_code no_folder;
  const fs::file_status status = fs::status(name, no_folder);
  if (fs::is_directory(status))
    return std::make_unique<folder_source>(name, stop);
  if (fs::exists(status))
    throw std::runtime_error(
        "it is a file; name the folder that holds config.json and the weights");

  const std::size_t at = name.find('@');
  const std::string repository = name.substr(0, at);
  if (!is_hub_name(repository))
    throw std::runtime_error(fmt::format(
        "it is neither a folder ({}) nor a hub name, such as owner/model", no_folder.message()));
  const std::string revision = at == name.npos ? "main" : name.substr(at + 1);
  if (revision.empty() || revision.find("..") != revision.npos || revision.starts_with('/'))
    throw std::runtime_error("what follows the @ is not a branch, tag or commit");
  return std::make_unique<hub_source>(repository, revision, settings, stop);
}

bool is_switched_on(const char* variable) {
  std::string value = hub::environment(variable).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

} // namespace

model_source::~model_source() = default;

hub_settings hub_settings::from_environment() {
  using hub::environment;
  using hub::path_from_environment;
  hub_settings settings;
  settings.endpoint = environment("HF_ENDPOINT").value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/'))
    settings.endpoint.pop_back();

  const fs::path home =
      path_from_environment("HF_HOME").value_or(hub::user_cache_folder() / "huggingface");
  settings.cache =
      path_from_environment("HF_HUB_CACHE")
          .value_or(path_from_environment("HUGGINGFACE_HUB_CACHE").value_or(home / "hub"));

  // A token that was pasted, or read from a secret, often ends in a line break.
  if (!(std::istringstream(environment("HF_TOKEN").value_or("")) >> settings.token))
    settings.token = hub::read_note(path_from_environment("HF_TOKEN_PATH").value_or(home / "token"))
                         .value_or("");

  settings.offline = is_switched_on("HF_HUB_OFFLINE");
  if (int seconds = 0;
      std::istringstream(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("")) >> seconds &&
      seconds > 0)
    settings.stall_timeout = std::chrono::seconds(seconds);
  return settings;
}

std::unique_ptr<model_source> open_model(const std::string& name, const hub_settings& settings,
                                         const std::stop_token& stop) {
  try {
    return std::make_unique<explained_source>(name, open_source(name, settings, stop));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot open the model {}: {}", name, error.what()));
  }
}

std::unique_ptr<model_source> open_model(const std::string& name, const std::stop_token& stop) {
  return open_model(name, hub_settings::from_environment(), stop);
}

} // namespace troupe
