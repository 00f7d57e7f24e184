#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

namespace troupe {

/// The files of one revision of a model, in a folder or on the hub. Used from one thread.
/// Every failure is a std::runtime_error that names the file and the cause.
class model_source {
public:
  virtual ~model_source();

  /// Whether the model has this file. Downloads nothing.
  virtual bool has(const std::string& file) = 0;

  /// The file's place on this machine, after a download if need be.
  virtual std::filesystem::path fetch(const std::string& file) = 0;

  /// In hex. The hub's weights need not be present; a folder's files are hashed once and
  /// remembered.
  virtual std::string sha256(const std::string& file) = 0;
};

/// `name` is a folder, a hub name or name@revision. A stop request ends a download or a hash
/// promptly, with an exception.
std::unique_ptr<model_source> open_model(const std::string& name, const std::stop_token& stop = {});

std::string sha256_hex(std::string_view bytes);

} // namespace troupe
