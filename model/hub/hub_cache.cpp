#include "model/hub/hub_cache.hpp"

#include "base/files.hpp"
#include "model/hub/storage.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

#include <algorithm>
#include <functional>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

// Troupe's additions to the layout.
/// The blob ids of files, which need not have been downloaded.
constexpr const char* ids_folder = ".blob_ids";
/// By blob id, the size and time that a large file had when it matched its checksum.
constexpr const char* checked_folder = ".checked";
/// By commit, the names of all its files as a JSON array.
constexpr const char* listings_folder = ".listings";

} // namespace

bool is_blob_id(const std::string& text) {
  return is_hex(text, sha1_digits) || is_hex(text, sha256_digits);
}

hub_cache::hub_cache(const fs::path& cache, const std::string& repository, bool makes_links)
    : folder_(fs::absolute(cache) /
              ("models--" + boost::replace_first_copy(repository, "/", "--"))),
      makes_links_(makes_links) {}

std::optional<std::string> hub_cache::commit_of(const std::string& revision) const {
  std::string commit = is_hex(revision, sha1_digits)
                           ? revision
                           : read_note(folder_ / "refs" / revision).value_or("");
  std::error_code absent;
  if (is_hex(commit, sha1_digits) && fs::is_directory(snapshot(commit), absent))
    return commit;
  return std::nullopt;
}

void hub_cache::pin(const std::string& revision, const std::string& commit) const {
  std::error_code error; // The first download will report a cache that cannot be written.
  fs::create_directories(snapshot(commit), error);
  if (!error && revision != commit)
    write_note(folder_ / "refs" / revision, commit);
}

fs::path hub_cache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path hub_cache::path_of(const std::string& commit, const std::string& file) const {
  return snapshot(commit) / file;
}

bool hub_cache::holds_safetensors(const std::string& commit) const {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(snapshot(commit), absent),
                             [](const fs::directory_entry& entry) {
                               return entry.path().extension() == ".safetensors" && entry.exists();
                             });
}

std::optional<std::vector<std::string>> hub_cache::listing(const std::string& commit) const {
  std::vector<std::string> files;
  try {
    if (const fs::path note = folder_ / listings_folder / commit; fs::exists(note))
      files = boost::json::value_to<std::vector<std::string>>(read_json_file(note));
    else
      for (const auto& entry : read_tree(commit))
        files.emplace_back(entry.key());
  } catch (const std::exception&) {
    return std::nullopt;
  }
  std::erase_if(files, std::not_fn(is_contained));
  return files;
}

void hub_cache::remember_listing(const std::string& commit,
                                 const std::vector<std::string>& files) const {
  write_note(folder_ / listings_folder / commit, serialize(boost::json::value_from(files)));
}

std::optional<file_facts> hub_cache::recall(const std::string& commit,
                                            const std::string& file) const {
  if (!fs::exists(path_of(commit, file)))
    return recall_from_notes(commit, file);
  std::error_code not_a_link;
  const std::string id = fs::read_symlink(path_of(commit, file), not_a_link).filename();
  return file_facts{
      .exists = true,
      .id = is_blob_id(id) ? id : recall_from_notes(commit, file).value_or(file_facts{}).id};
}

std::optional<file_facts> hub_cache::recall_from_notes(const std::string& commit,
                                                       const std::string& file) const {
  if (fs::exists(folder_ / ".no_exist" / commit / file))
    return file_facts{};
  if (const auto id = read_note(folder_ / ids_folder / commit / file); id && is_blob_id(*id))
    return file_facts{.exists = true, .id = *id};
  return recall_from_listing(commit, file);
}

/// Recent versions of huggingface_hub keep a list of all the files of a commit. Throws without one.
boost::json::object hub_cache::read_tree(const std::string& commit) const {
  boost::json::value tree = read_json_file(folder_ / "trees" / (commit + ".json"));
  if (tree.at("format_version") != 1)
    throw std::runtime_error("the list of files is in an unknown format");
  return std::move(tree.at("files").as_object());
}

std::optional<file_facts> hub_cache::recall_from_listing(const std::string& commit,
                                                         const std::string& file) const {
  try {
    const boost::json::object files = read_tree(commit);
    const boost::json::value* entry = files.if_contains(file);
    if (entry == nullptr)
      return file_facts{};
    const char* key = entry->as_object().contains("lfs_sha256") ? "lfs_sha256" : "blob_id";
    const std::string id(entry->at(key).as_string());
    return is_blob_id(id) ? std::optional(file_facts{.exists = true, .id = id}) : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void hub_cache::remember(const std::string& commit, const std::string& file,
                         const file_facts& facts) const {
  write_note(folder_ / (facts.exists ? ids_folder : ".no_exist") / commit / file, facts.id);
}

fs::path hub_cache::blob(const std::string& id) const {
  return folder_ / "blobs" / id;
}

fs::path hub_cache::lock(const std::string& id) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (id + ".lock");
}

void hub_cache::link(const std::string& commit, const std::string& file,
                     const std::string& id) const {
  const fs::path path = path_of(commit, file);
  if (std::error_code absent; fs::equivalent(path, blob(id), absent))
    return;
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::error_code no_links;
  if (makes_links_)
    fs::create_symlink(blob(id).lexically_relative(path.parent_path()), path, no_links);
  if (makes_links_ && !no_links)
    return;
  // Another snapshot may link to the blob, so it is moved only as a last resort.
  fs::create_hard_link(fs::canonical(blob(id)), path, no_links);
  if (no_links)
    fs::rename(blob(id), path);
}

bool hub_cache::is_sound(const std::string& commit, const std::string& file,
                         const std::stop_token& stop) const {
  if (!fs::exists(path_of(commit, file)))
    return false;
  const std::string id = recall(commit, file).value().id;
  return id.empty() || matches(path_of(commit, file), id, stop);
}

bool hub_cache::matches(const fs::path& copy, const std::string& id,
                        const std::stop_token& stop) const {
  if (!fs::exists(copy))
    return false;
  const std::string stamp = stamp_of(copy);
  if (const std::string checked = read_note(folder_ / checked_folder / id).value_or("");
      !stamp.empty() && (checked.starts_with(stamp + ";") || checked.ends_with(";" + stamp)))
    return true;
  // `remembered_sha256` keeps notes of its own, which spares a cache that is read-only.
  if ((id.size() == sha256_digits ? remembered_sha256 : file_git_id)(copy, stop) != id)
    return false;
  mark_checked(copy, id);
  return true;
}

void hub_cache::mark_checked(const fs::path& copy, const std::string& id) const {
  if (const std::string stamp = stamp_of(copy); !stamp.empty())
    write_note(folder_ / checked_folder / id, stamp + ";" + archived_stamp_of(copy));
}

} // namespace troupe::hub
