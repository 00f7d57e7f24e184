#include "model/hub/hub.hpp"

#include "config/local_model.hpp"
#include "model/hub/hub_cache.hpp"
#include "model/hub/hub_client.hpp"
#include "model/hub/hub_source.hpp"
#include "model/hub/storage.hpp"
#include "model/hub/unservable.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// A snapshot in the cache holds only what some tool has read. `AutoModel` reads all that a decoder
/// needs, but not what decides an embedding model's pooling.
void require_recorded_absence(const fs::path& folder, const std::string& file) {
  const fs::path snapshot = fs::canonical(folder);
  const fs::path entry = snapshot.parent_path().parent_path();
  std::string repository = entry.filename();
  constexpr std::string_view prefix = "models--";
  if (snapshot.parent_path().filename() != "snapshots" || !repository.starts_with(prefix))
    return;
  repository = boost::replace_all_copy(repository.substr(prefix.size()), "--", "/");
  const std::string commit = snapshot.filename();
  const auto known = hub::hub_cache(entry.parent_path(), repository, true).recall(commit, file);
  if (!known || known->exists)
    throw std::runtime_error(
        fmt::format("this snapshot may hold only part of the model, and results "
                    "depend on the file. Name the model {}@{} instead, with "
                    "the hub in reach",
                    repository, commit));
}

class folder_source final : public model_source {
public:
  folder_source(local_model model, std::stop_token stop)
      : folder_(std::move(model.folder)), parts_(std::move(model.gguf_parts)),
        stop_(std::move(stop)) {}

  /// A broken link counts, so that fetch reports it and the file is not quietly done without.
  bool has(const std::string& file) override {
    const bool exists = fs::exists(fs::symlink_status(folder_ / file));
    if (!exists && file == "modules.json")
      require_recorded_absence(folder_, file);
    return exists;
  }

  std::optional<bool> probe(const std::string& file, if_unrecorded /*then*/) override {
    return has(file);
  }

  std::vector<std::string> list() override { return hub::files_under(folder_); }

  std::vector<std::string> gguf_parts() override { return parts_; }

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
  std::vector<std::string> parts_;
  std::stop_token stop_;
};

[[noreturn]] void refuse_model(const std::string& name, const std::exception& cause) {
  throw std::runtime_error(fmt::format("cannot open the model {}: {}", name, cause.what()));
}

/// Keeps from another source the names that lead out of the model's folder, and adds the names of
/// the file and the model to its failures.
class explained_source final : public model_source {
public:
  explained_source(std::string name, std::unique_ptr<model_source> source)
      : name_(std::move(name)), source_(std::move(source)) {}

  bool has(const std::string& file) override { return call(&model_source::has, file); }
  std::optional<bool> probe(const std::string& file, if_unrecorded then) override {
    return call(&model_source::probe, file, then);
  }
  std::vector<std::string> list() override { return source_->list(); }
  fs::path fetch(const std::string& file) override { return call(&model_source::fetch, file); }
  std::string sha256(const std::string& file) override { return call(&model_source::sha256, file); }

  std::vector<std::string> gguf_parts() override {
    if (parts_)
      return *parts_;
    try {
      parts_ = source_->gguf_parts();
    } catch (const std::runtime_error& error) {
      refuse_model(name_, error);
    }
    if (!parts_->empty() && !name_.ends_with(parts_->front()))
      spdlog::info("{} is the file {}", name_, parts_->front());
    return *parts_;
  }

private:
  template <class Result, class... Options>
  Result call(Result (model_source::*operation)(const std::string&, Options...),
              const std::string& file, Options... options) {
    try {
      hub::require_contained(file);
      return (*source_.*operation)(file, options...);
    } catch (const std::runtime_error& error) {
      std::string shown = file; // It may come from the model's own index.
      std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
      throw std::runtime_error(fmt::format("cannot get {} of {}: {}", shown, name_, error.what()));
    }
  }

  std::string name_;
  std::unique_ptr<model_source> source_;
  std::optional<std::vector<std::string>> parts_;
};

std::unique_ptr<model_source> open_source(const std::string& name, const hub_settings& settings,
                                          const std::stop_token& stop) {
  if (auto model = find_local_model(name))
    return std::make_unique<folder_source>(std::move(*model), stop);
  std::error_code no_folder;
  if (fs::exists(fs::status(name, no_folder)))
    throw std::runtime_error(hub::explain_file(name));
  if (std::error_code absent; fs::is_symlink(name, absent))
    throw std::runtime_error(fmt::format("it is a link to {}, which cannot be opened ({})",
                                         fs::read_symlink(name).string(), no_folder.message()));

  const auto on_hub = hub::hub_name::parse(name);
  if (!on_hub)
    throw std::runtime_error(hub::explain_name(name).value_or(fmt::format(
        "it is neither a folder ({}) nor a hub name, such as owner/model", no_folder.message())));
  try {
    return hub::open_hub_source(*on_hub, settings, stop);
  } catch (const hub::unknown_model& error) {
    if (const auto advice = hub::explain_name(name))
      throw std::runtime_error(fmt::format("{}. Perhaps {}", error.what(), *advice));
    throw;
  }
}

} // namespace

std::unique_ptr<model_source> open_model(const std::string& name, const std::stop_token& stop,
                                         const hub_settings& settings) {
  try {
    return std::make_unique<explained_source>(name, open_source(name, settings, stop));
  } catch (const std::runtime_error& error) {
    refuse_model(name, error);
  }
}

} // namespace troupe
