#include "base/log.hpp"
#include "runtime/library/node_runner.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>

// spdlog's default logger belongs to the program. Every call such as spdlog::info goes through one
// of these two functions, so the library has its own, which exports.map keeps inside it.
namespace spdlog {

logger* default_logger_raw() {
  // Never destroyed, since a node that is a global outlives statics that were made after it.
  static logger* const own = new logger("troupe", std::make_shared<sinks::stderr_color_sink_mt>());
  return own;
}

bool should_log(level::level_enum lvl) {
  return default_logger_raw()->should_log(lvl);
}

} // namespace spdlog

void troupe::set_up_library_log(const node_settings& node) {
  spdlog::default_logger_raw()->set_formatter(make_log_formatter(node.json_logs));
  spdlog::default_logger_raw()->set_level(spdlog::level::from_str(node.log_level));
}
