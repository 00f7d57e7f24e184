#pragma once

#include <spdlog/spdlog.h>

namespace troupe {

/// Makes a formatter that writes one line, of text or of JSON, whatever a message holds.
std::unique_ptr<spdlog::formatter> make_log_formatter(bool json);

/// Logs a message about the request with that x-request-id. One that has none is not logged.
template <class... Arguments>
void log_request(spdlog::level::level_enum level, const std::string& label,
                 fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  // The label travels as the function's name, so that no message can pass for one.
  if (!label.empty())
    spdlog::log(spdlog::source_loc{nullptr, 0, label.c_str()}, level, format,
                std::forward<Arguments>(arguments)...);
}

} // namespace troupe
