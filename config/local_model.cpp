#include "config/local_model.hpp"

#include "base/utf8.hpp"
#include "config/gguf_names.hpp"

#include <algorithm>
#include <fstream>

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool is_gguf_file(const fs::path& file) {
  if (std::error_code absent; !fs::is_regular_file(file, absent))
    return false;
  std::string magic(4, '\0'); // The blobs of Ollama and of the hub's cache have no ending.
  std::ifstream(file, std::ios::binary).read(magic.data(), std::ssize(magic));
  return magic == "GGUF" || is_gguf_name(file.native());
}

/// How much of the source is a folder's path, if that is all of it or all but a :TAG.
std::optional<std::size_t> folder_length(const std::string& source) {
  std::error_code absent;
  if (const fs::file_status status = fs::status(source, absent); fs::exists(status))
    return fs::is_directory(status) ? std::optional(source.size()) : std::nullopt;
  for (std::size_t colon = source.rfind(':'); colon != source.npos && colon > 0;
       colon = source.rfind(':', colon - 1))
    if (colon + 1 < source.size() && fs::is_directory(source.substr(0, colon), absent))
      return colon;
  return std::nullopt;
}

/// A broken link counts, so that it is reported as one when it is opened.
auto lies_in(const fs::path& folder) {
  return [folder](const std::string& file) {
    std::error_code absent;
    return fs::exists(fs::symlink_status(folder / file, absent));
  };
}

/// The parts of a split file lie beside the first name, along a chain of links, that is a part's.
/// In the hub's cache that is the link's; for a link of one's own it may be the target's.
fs::path named_as_part(const fs::path& file) {
  for (fs::path next = file;; next = next.parent_path() / fs::read_symlink(next)) {
    if (unsplit_name(next) != next)
      return next;
    if (!fs::is_symlink(next))
      return file;
  }
}

} // namespace

bool is_local_model(const std::string& source) {
  return folder_length(source) || is_gguf_file(source);
}

std::optional<local_model> find_local_model(const std::string& source) {
  if (is_gguf_file(source)) {
    const fs::path file = named_as_part(fs::absolute(source));
    return local_model{file.parent_path(),
                       gguf_parts_of(file.filename(), lies_in(file.parent_path()))};
  }
  const auto length = folder_length(source);
  if (!length)
    return std::nullopt;
  const std::string folder = source.substr(0, *length);
  const std::string tag = source.substr(std::min(*length + 1, source.size()));
  local_model model{.folder = fs::absolute(folder)};
  if (tag.empty() && has_safetensors_model(lies_in(folder)))
    return model;
  if (const auto files = gguf_files_under(folder); !files.empty() || !tag.empty())
    model.gguf_parts = choose_gguf(files, tag, folder);
  return model;
}

std::optional<std::string> local_gguf_name(const std::string& source) {
  try {
    const auto model = find_local_model(source);
    if (!model || model->gguf_parts.empty())
      return std::nullopt;
    return to_valid_utf8(unsplit_name(fs::path(model->gguf_parts.front()).filename()));
  } catch (const std::runtime_error&) {
    return std::nullopt; // The cause is reported when the model is opened.
  }
}

std::vector<std::string> gguf_files_under(const fs::path& folder) {
  using options = fs::directory_options;
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(
           folder, options::skip_permission_denied | options::follow_directory_symlink, error);
       entry != fs::end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename();
    // macOS leaves a ._NAME beside each file that it copies to a foreign disk.
    const bool is_left_out =
        name.starts_with('.') || std::ranges::any_of(name, [](unsigned char c) { return c < ' '; });
    const bool is_folder = entry->is_directory(error);
    if (is_left_out || !is_folder || entry.depth() > 0)
      entry.disable_recursion_pending();
    if (!is_left_out && !is_folder && is_gguf_name(name))
      files.push_back(entry->path().lexically_relative(folder));
  }
  std::ranges::sort(files);
  return files;
}

} // namespace troupe
