#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::hub {

/// The variable's value, if it is set and not empty.
std::optional<std::string> environment(const char* variable);

/// The path in a variable, where a leading ~ is the home folder, and $NAME or ${NAME} another
/// variable.
std::optional<std::filesystem::path> path_from_environment(const char* variable);

/// XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path user_cache_folder();

/// Whether `name` is a relative path that stays inside the folder that it is joined to, and holds
/// no control character.
bool is_contained(const std::string& name);

/// Throws unless `is_contained`.
void require_contained(const std::string& name);

/// The names of the files in a folder and in its own folders, up to a few thousand, in order.
std::vector<std::string> files_under(const std::filesystem::path& folder);

/// The first word of a small file, if it can be read and has one.
std::optional<std::string> read_note(const std::filesystem::path& path);

/// Replaces a small file in one step. A note only saves work later, so failing is no error.
void write_note(const std::filesystem::path& path, std::string_view text);

/// Throws if a stop has been requested.
void check_stop(const std::stop_token& stop);

constexpr std::size_t sha1_digits = 40;
constexpr std::size_t sha256_digits = 64;

bool is_hex(std::string_view text, std::size_t digits);

std::string file_sha256(const std::filesystem::path& path, const std::stop_token& stop);

/// The SHA-1 that git gives a file with these contents.
std::string file_git_id(const std::filesystem::path& path, const std::stop_token& stop);

/// A word that changes with a large file's size or modification time. Empty for a small file,
/// which is quick to hash, and can be rewritten within one tick of the file clock.
std::string stamp_of(const std::filesystem::path& path);

/// The stamp that the file would have in an archive or a container's image, which keep whole
/// seconds.
std::string archived_stamp_of(const std::filesystem::path& path);

/// As file_sha256, but a large file is read again only when its size or time has changed.
std::string remembered_sha256(const std::filesystem::path& path, const std::stop_token& stop);

/// An open file whose failures throw, with its path and the system's reason.
class open_file {
public:
  /// Opens for appending, and creates the file and its folders if need be.
  explicit open_file(std::filesystem::path path);
  open_file(const open_file&) = delete;
  open_file& operator=(const open_file&) = delete;
  ~open_file();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const;
  void append(std::string_view bytes) const;
  void clear() const;
  void flush_to_disk() const;

  /// Takes the file's lock until it is closed. False if another holds it.
  [[nodiscard]] bool try_lock() const;

private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

} // namespace troupe::hub
