#include "cli/serve_command.hpp"

#include "base/log.hpp"
#include "cli/environment.hpp"
#include "cli/signals.hpp"
#include "runtime/serve.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>

#include <malloc.h>

#include <csignal>

namespace troupe::cli {

int run_serve(const serve_arguments& arguments) {
  const configuration config = read_configuration(arguments);
  spdlog::set_default_logger(spdlog::stderr_color_mt("troupe"));
  spdlog::set_formatter(make_log_formatter(config.node.json_logs));
  spdlog::set_level(spdlog::level::from_str(config.node.log_level));
  raise_open_file_limit();
  // Left to itself, malloc raises this after one large request and then keeps all such memory.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  // And with less, each chunk of a KV transfer would be returned to the system and faulted in
  // again.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const std::shared_ptr<signal_targets> targets = watch_signals(config.node.drain_timeout);
    serve(config, targets->stop.get_token(),
          {.on_https = [&](auto identity) { targets->https = std::move(identity); }});
  } catch (const std::exception& error) {
    if (!config.node.json_logs || !spdlog::should_log(spdlog::level::err))
      throw;
    spdlog::error("{}", error.what());
    return 1;
  }
  return 0;
}

} // namespace troupe::cli
