#pragma once

#include <boost/json/fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace troupe::hub {

/// What is known of one file at one commit.
struct file_facts {
  bool exists = false;
  /// The name of its blob: the SHA-256 of a large file, or git's SHA-1 of a small one. Empty for a
  /// plain copy whose checksum the cache has not recorded.
  std::string id;
  std::optional<std::uint64_t> size;
};

/// One model's part of the cache that Hugging Face's own tools use.
class hub_cache {
public:
  hub_cache(const std::filesystem::path& cache, const std::string& repository, bool makes_links);

  /// The commit that a branch or tag stood for when it was first downloaded.
  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void pin(const std::string& revision, const std::string& commit) const;

  /// The folder that holds the downloaded files of a commit.
  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  /// Where a file is, once it has been downloaded.
  [[nodiscard]] std::filesystem::path path_of(const std::string& commit,
                                              const std::string& file) const;
  [[nodiscard]] bool holds_safetensors(const std::string& commit) const;

  /// The names of all the files of a commit, if they have been recorded.
  [[nodiscard]] std::optional<std::vector<std::string>> listing(const std::string& commit) const;
  void remember_listing(const std::string& commit, const std::vector<std::string>& files) const;

  /// Returns what the cache knows of a file, or nothing if only the hub can tell.
  [[nodiscard]] std::optional<file_facts> recall(const std::string& commit,
                                                 const std::string& file) const;
  void remember(const std::string& commit, const std::string& file, const file_facts& facts) const;

  [[nodiscard]] std::filesystem::path blob(const std::string& id) const;
  /// Whoever writes a blob holds this file's lock.
  [[nodiscard]] std::filesystem::path lock(const std::string& id) const;
  /// Makes a blob appear at the file's path, instead of whatever is there.
  void link(const std::string& commit, const std::string& file, const std::string& id) const;

  /// Whether a file is at its path and matches its checksum, if one is known. A large file is read
  /// only if its size or time is not what it was when last checked.
  [[nodiscard]] bool is_sound(const std::string& commit, const std::string& file,
                              const std::stop_token& stop) const;
  /// Whether `copy` has the contents that `id` names. It is read as seldom as by `is_sound`.
  [[nodiscard]] bool matches(const std::filesystem::path& copy, const std::string& id,
                             const std::stop_token& stop) const;
  /// Records that `copy` has just been found to have the contents that `id` names.
  void mark_checked(const std::filesystem::path& copy, const std::string& id) const;

private:
  [[nodiscard]] std::optional<file_facts> recall_from_notes(const std::string& commit,
                                                            const std::string& file) const;
  [[nodiscard]] std::optional<file_facts> recall_from_listing(const std::string& commit,
                                                              const std::string& file) const;
  [[nodiscard]] boost::json::object read_tree(const std::string& commit) const;

  std::filesystem::path folder_;
  bool makes_links_;
};

/// Whether the text can be the name of a blob.
bool is_blob_id(const std::string& text);

} // namespace troupe::hub
