#include "model/hub/hub.hpp"

#include "model/hub/hub_cache.hpp"
#include "model/hub/hub_source.hpp"
#include "model/hub/storage.hpp"
#include "model/hub/unservable.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/core.h>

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
  folder_source(const fs::path& folder, std::stop_token stop, std::vector<std::string> parts = {})
      : folder_(fs::absolute(folder)), stop_(std::move(stop)), parts_(std::move(parts)) {}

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
  std::stop_token stop_;
  std::vector<std::string> parts_;
};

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
  std::vector<std::string> gguf_parts() override { return source_->gguf_parts(); }
  fs::path fetch(const std::string& file) override { return call(&model_source::fetch, file); }
  std::string sha256(const std::string& file) override { return call(&model_source::sha256, file); }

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
  if (fs::is_regular_file(status) && name.ends_with(".gguf"))
    return std::make_unique<folder_source>(fs::absolute(name).parent_path(), stop,
                                           std::vector<std::string>{fs::path(name).filename()});
  if (fs::exists(status))
    throw std::runtime_error(hub::explain_file(name));

  const std::size_t at = name.find('@');
  const std::string repository = name.substr(0, at);
  if (!is_hub_name(repository) || repository.ends_with(".gguf"))
    throw std::runtime_error(hub::explain_name(name).value_or(fmt::format(
        "it is neither a folder ({}) nor a hub name, such as owner/model", no_folder.message())));
  const std::string revision = at == name.npos ? "main" : name.substr(at + 1);
  if (revision.empty() || revision.find("..") != revision.npos || revision.starts_with('/'))
    throw std::runtime_error("what follows the @ is not a branch, tag or commit");
  return hub::open_hub_source(repository, revision, settings, stop);
}

} // namespace

std::unique_ptr<model_source> open_model(const std::string& name, const std::stop_token& stop,
                                         const hub_settings& settings) {
  try {
    return std::make_unique<explained_source>(name, open_source(name, settings, stop));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot open the model {}: {}", name, error.what()));
  }
}

} // namespace troupe
