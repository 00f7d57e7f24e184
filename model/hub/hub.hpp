#pragma once

#include "base/json_fields.hpp"
#include "model/hub/hub_settings.hpp"

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// What a cached model does about a file that the cache has no record of.
enum class if_unrecorded : bool { give_up, ask_once };

/// The files of one revision of a model, in a folder or on the hub. Used from one thread.
/// Every failure is a std::runtime_error that names the file and the cause.
class model_source {
public:
  virtual ~model_source() = default;

  /// Whether the model has this file. Downloads nothing. Throws if that cannot be found out.
  virtual bool has(const std::string& file) = 0;

  /// As `has`, for a file that the model can do without: empty if the model is cached and the
  /// answer is not to be had.
  virtual std::optional<bool> probe(const std::string& file, if_unrecorded then) = 0;

  /// As many of the files' names as can be found, to explain a refusal with. Never fails.
  virtual std::vector<std::string> list() = 0;

  /// The parts of the chosen GGUF file, in order, as names for `fetch` and `sha256`. Empty if the
  /// model is not in GGUF format. Downloads no weights.
  virtual std::vector<std::string> gguf_parts() = 0;

  /// Returns the file's path on this machine, after a download if need be.
  virtual std::filesystem::path fetch(const std::string& file) = 0;

  /// Returns a file's hash in hex. The hub's weights need not be present; a folder's files are
  /// hashed once and remembered.
  virtual std::string sha256(const std::string& file) = 0;

  /// Reads a JSON file, which counts as an empty object if the model lacks it.
  json_fields read_if_present(const std::string& file) {
    return has(file) ? json_fields::read(fetch(file)) : json_fields::of_file(file);
  }
};

/// Opens a GGUF file, a folder or a hub name. A :TAG after either of the last two chooses a GGUF
/// file. A stop request ends a download or a hash promptly, with an exception.
std::unique_ptr<model_source>
open_model(const std::string& name, const std::stop_token& stop = {},
           const hub_settings& settings = hub_settings::from_environment());

std::string sha256_hex(std::string_view bytes);

} // namespace troupe
