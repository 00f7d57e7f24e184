#include "model/hub/storage.hpp"

#include "base/progress_display.hpp"
#include "model/hub/hub.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <regex>
#include <span>
#include <vector>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t mebibyte = 1 << 20;

class digest {
public:
  explicit digest(const EVP_MD* algorithm) {
    if (EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1)
      throw std::runtime_error(
          fmt::format("OpenSSL does not offer {} here", EVP_MD_get0_name(algorithm)));
  }

  digest& add(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
    return *this;
  }

  digest& add_file(const fs::path& path, const std::stop_token& stop) {
    std::ifstream file(path, std::ios::binary);
    std::vector<char> block(mebibyte);
    std::error_code unread;
    const bool shows_progress = hub_settings::from_environment().shows_progress;
    progress_display display("hashing " + path.filename().string(), 0, fs::file_size(path, unread));
    std::uint64_t done = 0;
    while (file.read(block.data(), std::ssize(block)) || file.gcount() > 0) {
      check_stop(stop);
      const auto count = static_cast<std::size_t>(file.gcount());
      add({block.data(), count});
      done += count;
      if (shows_progress)
        display.show(done);
    }
    if (!file.eof())
      throw std::runtime_error(
          fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
    return *this;
  }

  std::string hex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
    return fmt::format("{:02x}", fmt::join(std::span(bytes).first(size), ""));
  }

private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

bool has_control_character(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char c) { return c < ' '; });
}

fs::path home_folder() {
  return environment("HOME").value_or("/");
}

std::string stamp_at(const fs::path& path, fs::file_time_type time) {
  const std::uintmax_t size = fs::file_size(path);
  return size < mebibyte ? "" : fmt::format("{},{},", size, time.time_since_epoch().count());
}

/// As Python's os.path.expandvars, which leaves the name of an unset variable in place.
std::string expand_variables(const std::string& text) {
  static const std::regex reference(R"(\$(\w+)|\$\{([^}]*)\})");
  std::string expanded;
  auto rest = text.begin();
  for (std::smatch found; std::regex_search(rest, text.end(), found, reference);
       rest = found[0].second) {
    const char* value = std::getenv(found.str(found[1].matched ? 1 : 2).c_str());
    expanded += found.prefix().str() + (value != nullptr ? value : found.str());
  }
  return expanded.append(rest, text.end());
}

} // namespace

std::optional<std::string> environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<fs::path> path_from_environment(const char* variable) {
  const auto given = environment(variable);
  if (!given)
    return std::nullopt;
  const std::string value = expand_variables(*given);
  return value == "~" || value.starts_with("~/") ? home_folder().string() + value.substr(1) : value;
}

fs::path user_cache_folder() {
  return path_from_environment("XDG_CACHE_HOME").value_or(home_folder() / ".cache");
}

bool is_contained(const std::string& name) {
  const fs::path path = name;
  const auto leaves = [](const fs::path& part) { return part == ".." || part.empty(); };
  return !name.empty() && !has_control_character(name) && !path.is_absolute() &&
         std::none_of(path.begin(), path.end(), leaves);
}

void require_contained(const std::string& name) {
  if (has_control_character(name))
    throw std::runtime_error("its name holds a control character");
  if (!is_contained(name))
    throw std::runtime_error(fmt::format("\"{}\" is not a name inside the model's folder", name));
}

std::vector<std::string> files_under(const fs::path& folder) {
  constexpr std::size_t files_max = 4096;
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                              error);
       entry != fs::end(entry) && files.size() < files_max; entry.increment(error)) {
    if (entry.depth() > 0)
      entry.disable_recursion_pending();
    if (!entry->is_directory(error))
      files.push_back(entry->path().lexically_relative(folder));
  }
  std::ranges::sort(files);
  return files;
}

std::optional<std::string> read_note(const fs::path& path) {
  std::ifstream file(path);
  std::string word;
  return file >> word ? std::optional(word) : std::nullopt;
}

void write_note(const fs::path& path, std::string_view text) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{}.tmp", path.string(), gettid());
  if (std::ofstream(draft) << text << std::flush)
    fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

void check_stop(const std::stop_token& stop) {
  if (stop.stop_requested())
    throw std::runtime_error("stopped on request");
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string file_sha256(const fs::path& path, const std::stop_token& stop) {
  return digest(EVP_sha256()).add_file(path, stop).hex();
}

std::string file_git_id(const fs::path& path, const std::stop_token& stop) {
  const std::string header = fmt::format("blob {}", fs::file_size(path)) + '\0';
  return digest(EVP_sha1()).add(header).add_file(path, stop).hex();
}

std::string stamp_of(const fs::path& path) {
  return stamp_at(path, fs::last_write_time(path));
}

std::string archived_stamp_of(const fs::path& path) {
  return stamp_at(path, std::chrono::floor<std::chrono::seconds>(fs::last_write_time(path)));
}

std::string remembered_sha256(const fs::path& path, const std::stop_token& stop) {
  const std::string stamp = stamp_of(path);
  if (stamp.empty())
    return file_sha256(path, stop);

  const fs::path note =
      user_cache_folder() / "troupe" / "sha256" / sha256_hex(fs::canonical(path).string());
  const std::string known = read_note(note).value_or("");
  if (known.starts_with(stamp) && is_hex(known.substr(stamp.size()), sha256_digits))
    return known.substr(stamp.size());
  std::string hash = file_sha256(path, stop);
  write_note(note, stamp + hash);
  return hash;
}

open_file::open_file(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  if (error)
    throw std::system_error(error, "cannot create " + path_.parent_path().string());
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    fail();
}

open_file::~open_file() {
  close(descriptor_);
}

std::uint64_t open_file::size() const {
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0)
    fail();
  return static_cast<std::uint64_t>(facts.st_size);
}

void open_file::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0)
      bytes.remove_prefix(static_cast<std::size_t>(written));
    else if (errno != EINTR)
      fail();
  }
}

void open_file::clear() const {
  if (size() > 0 && ftruncate(descriptor_, 0) != 0)
    fail();
}

void open_file::flush_to_disk() const {
  if (fsync(descriptor_) != 0)
    fail();
}

bool open_file::try_lock() const {
  // Some network file systems have no locks. A clash there fails the download's checksum.
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void open_file::fail() const {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot write " + path_.string());
}

} // namespace troupe::hub

std::string troupe::sha256_hex(std::string_view bytes) {
  return hub::digest(EVP_sha256()).add(bytes).hex();
}
