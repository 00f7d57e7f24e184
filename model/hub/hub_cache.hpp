#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace troupe::hub {

/// What is known of one file at one commit.
struct file_facts {
  bool exists = false;
  /// The name of its blob: the SHA-256 of a large file, or git's SHA-1 of a small one. Empty for a
  /// file that the cache holds as a plain copy.
  std::string id;
  std::optional<std::uint64_t> size;
};

/// One model's part of the cache that Hugging Face's own tools use.
class hub_cache {
public:
  hub_cache(const std::filesystem::path& cache, const std::string& repository);

  /// The commit that a branch or tag stood for when it was first downloaded.
  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void pin(const std::string& revision, const std::string& commit) const;

  /// Where a file is, once it has been downloaded.
  [[nodiscard]] std::filesystem::path place(const std::string& commit,
                                            const std::string& file) const;
  [[nodiscard]] bool holds_weights(const std::string& commit) const;

  /// Nothing, if only the hub can tell.
  [[nodiscard]] std::optional<file_facts> recall(const std::string& commit,
                                                 const std::string& file) const;
  void remember(const std::string& commit, const std::string& file, const file_facts& facts) const;

  [[nodiscard]] std::filesystem::path blob(const std::string& id) const;
  /// Whoever writes a blob holds this file's lock.
  [[nodiscard]] std::filesystem::path lock(const std::string& id) const;
  /// Makes a blob appear in its place.
  void link(const std::string& commit, const std::string& file, const std::string& id) const;

private:
  [[nodiscard]] std::optional<file_facts> recall_from_listing(const std::string& commit,
                                                              const std::string& file) const;

  std::filesystem::path folder_;
};

/// Whether the text can be the name of a blob.
bool is_blob_id(const std::string& text);

} // namespace troupe::hub
