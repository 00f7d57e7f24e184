#include "model/hub/hub_source.hpp"

#include "config/gguf_names.hpp"
#include "config/local_model.hpp"
#include "model/hub/hub_client.hpp"
#include "model/hub/storage.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

class hub_source final : public model_source {
public:
  hub_source(const hub_name& name, const hub_settings& settings, const std::stop_token& stop)
      : name_(name), settings_(settings),
        cache_(settings.cache, name.repository, settings.makes_links),
        client_(settings, name.repository, stop), stop_(stop),
        commit_(cache_.commit_of(name.revision).value_or("")),
        hub_is_away_(!settings.offline_by.empty()) {
    if (commit_.empty()) {
      commit_ = client_.resolve(name.revision);
      cache_.pin(name.revision, commit_);
    } else {
      may_be_outdated_ = commit_ != name.revision;
    }
    was_cached_ = cache_.holds_safetensors(commit_);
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
      return listing(if_away::give_up);
    } catch (const std::exception&) {
      return files_under(cache_.snapshot(commit_));
    }
  }

  std::vector<std::string> gguf_parts() override {
    const std::vector<std::string> held = gguf_files_under(cache_.snapshot(commit_));
    // Only questions that a safetensors model raises anyway are put to the hub. Where the cache has
    // no answer, the format is taken to be the one that it holds files of.
    const auto may_have = [&](const std::string& file) {
      return (held.empty() || cache_.recall(commit_, file)) &&
             probe(file, if_unrecorded::give_up).value_or(true);
    };
    if (name_.tag.empty() && !cache_.listing(commit_) && has_safetensors_model(may_have))
      return {};
    return prefer_held(
        choose_among_listed(held.empty() ? listing_for_new_model() : listing_beside(held)), held);
  }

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
  /// The names of all the commit's files.
  std::vector<std::string> listing(if_away then) {
    if (auto known = cache_.listing(commit_))
      return std::move(*known);
    std::vector<std::string> files = client_.list(commit_, then);
    if (!files.empty()) // A mirror may not have caught up.
      cache_.remember_listing(commit_, files);
    return files;
  }

  std::vector<std::string> listing_for_new_model() {
    try {
      return listing(name_.tag.empty() && had_files_ ? if_away::give_up : if_away::try_again);
    } catch (const std::runtime_error& error) {
      check_stop(stop_);
      if (!name_.tag.empty() || probe("config.json", if_unrecorded::give_up) != true)
        throw std::runtime_error(fmt::format("cannot list its files: {}", error.what()));
      // Random weights need config.json alone.
      spdlog::info("cannot ask the hub whether the model has GGUF files: {}", error.what());
      return {};
    }
  }

  /// With the hub away, the GGUF files that another tool has cached stand in for the listing. A tag
  /// that picks one of them picks the same with the hub in reach, unless that is a UD variant; and
  /// the default depends on the rest.
  std::vector<std::string> listing_beside(const std::vector<std::string>& held) {
    const std::optional<std::string> problem = problem_choosing_among(held);
    try {
      return listing(problem ? if_away::try_again : if_away::give_up);
    } catch (const std::runtime_error& error) {
      check_stop(stop_);
      if (!problem)
        return held;
      throw std::runtime_error(fmt::format(
          "cannot list its files: {}. Going by the cache alone, {}", error.what(), *problem));
    }
  }

  [[nodiscard]] std::optional<std::string>
  problem_choosing_among(const std::vector<std::string>& held) const {
    if (name_.tag.empty())
      return "the default is unknown. Name one:" + list_gguf_choices(held, name_.without_tag());
    try {
      const std::string file = choose_gguf(held, name_.tag, name_.without_tag()).front();
      if (is_ud_variant(file, name_.tag))
        return fmt::format("{} may mean another file than {}. To serve that, name {}", name_.tag,
                           file, shell_quoted(name_.without_tag() + ":UD-" + name_.tag));
      return std::nullopt;
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  [[nodiscard]] std::vector<std::string>
  choose_among_listed(const std::vector<std::string>& files) const {
    const auto is_listed = [&](const std::string& file) {
      return std::ranges::find(files, file) != files.end();
    };
    if (name_.tag.empty() &&
        (has_safetensors_model(is_listed) || std::ranges::none_of(files, is_gguf_name)))
      return {};
    try {
      return choose_gguf(files, name_.tag, name_.without_tag());
    } catch (const std::runtime_error& error) {
      if (!may_be_outdated_)
        throw;
      throw std::runtime_error(
          fmt::format("{} (the cache keeps to commit {}; for a newer file, name {}@COMMIT)",
                      error.what(), commit_, name_.repository));
    }
  }

  /// Spares the download of a whole file if the cache holds all its parts, unless it is named by
  /// path.
  [[nodiscard]] std::vector<std::string> prefer_held(std::vector<std::string> chosen,
                                                     std::vector<std::string> held) const {
    if (chosen.empty() || is_gguf_name(name_.tag))
      return chosen;
    std::erase_if(held, [model = unsplit_name(chosen.front())](const std::string& file) {
      return unsplit_name(file) != model;
    });
    try {
      return choose_gguf(held, "", name_.without_tag());
    } catch (const std::runtime_error&) {
      return chosen;
    }
  }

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
    const bool is_weights = file.ends_with(".safetensors") || is_gguf_name(file);
    if (!is_weights || !fs::is_symlink(cache_.path_of(commit_, file)))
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

  hub_name name_;
  hub_settings settings_;
  hub_cache cache_;
  hub_client client_;
  std::stop_token stop_;
  std::string commit_;
  std::map<std::string, file_facts> described_;
  bool hub_is_away_;
  /// Whether the commit is one that the revision stood for at an earlier start.
  bool may_be_outdated_ = false;
  /// Whether the cache held safetensors weights before this start, and whether it held anything.
  bool was_cached_ = false;
  bool had_files_ = false;
};

} // namespace

std::unique_ptr<model_source> open_hub_source(const hub_name& name, const hub_settings& settings,
                                              const std::stop_token& stop) {
  return std::make_unique<hub_source>(name, settings, stop);
}

} // namespace troupe::hub
