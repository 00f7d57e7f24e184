#pragma once

#include <boost/json/object.hpp>

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace troupe {

namespace jinja {
struct program;
} // namespace jinja

/// A model's Jinja template, rendered as `transformers` renders it. Copies are cheap.
/// docs/chat-templates.md lists the supported part of the language.
class chat_template {
public:
  /// Throws std::runtime_error, with the line and the construct, if `source` cannot be parsed or
  /// is unsupported.
  explicit chat_template(std::string_view source);

  /// `variables` holds messages, add_generation_prompt, bos_token and the like; `now` is what
  /// strftime_now shows, in local time. Thread-safe. raise_exception, and any other failure on
  /// this chat, throw invalid_input.
  [[nodiscard]] std::string render(const boost::json::object& variables,
                                   std::chrono::system_clock::time_point now) const;

private:
  std::shared_ptr<const jinja::program> program_;
};

} // namespace troupe
