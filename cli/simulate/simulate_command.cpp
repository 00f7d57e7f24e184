#include "cli/simulate/simulate_command.hpp"

#include "cli/simulate/experiment.hpp"
#include "cli/simulate/html_report.hpp"
#include "cli/simulate/summary.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <fstream>

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

/// A file that is opened before a run and filled after it, so a failed run leaves it as it was.
class output_file {
public:
  output_file(std::string_view flag, const std::string& path,
              const std::vector<std::string>& in_use)
      : path_(path) {
    std::error_code absent;
    for (const std::string& other : in_use)
      if (fs::equivalent(path, other, absent))
        throw std::runtime_error(
            fmt::format("{} would overwrite {}, which this run uses", flag, other));
    is_placeholder_ = !fs::exists(fs::symlink_status(path, absent));
    stream_.open(path, std::ios::binary | std::ios::app);
    require_success();
  }

  ~output_file() {
    if (std::error_code ignored; is_placeholder_)
      fs::remove(path_, ignored);
  }

  void write(const std::string& text) {
    if (fs::is_regular_file(path_))
      fs::resize_file(path_, 0);
    stream_ << text << std::flush;
    require_success();
    is_placeholder_ = false;
  }

private:
  void require_success() const {
    if (!stream_)
      throw std::runtime_error(
          fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
  }

  fs::path path_;
  std::ofstream stream_;
  bool is_placeholder_ = false;
};

} // namespace

int run_simulate(const simulate_options& options) {
  const experiment run = prepare_experiment(options.experiment);
  const std::string& scenario_file = options.experiment.scenario_file;
  const std::string& trace_file = options.experiment.load.trace;
  std::optional<output_file> requests;
  std::optional<output_file> report;
  if (!options.requests_file.empty())
    requests.emplace("--requests-out", options.requests_file,
                     std::vector{scenario_file, trace_file});
  if (!options.report_file.empty())
    report.emplace("--report", options.report_file,
                   std::vector{scenario_file, trace_file, options.requests_file});

  progress_meter meter;
  const auto show_progress = [&](std::size_t ended) {
    if (meter.is_due())
      fmt::print(stderr, "{} of {} requests have ended\n", ended, run.trace.size());
  };
  const simulation_result result = simulate(run.cluster, run.trace, {run.seed, show_progress});
  if (!result.shortage.empty())
    throw std::runtime_error(fmt::format("{}: the pools do not hold the whole model. {}",
                                         scenario_file, result.shortage));

  const simulation_summary summary = summarise(run, result);
  if (requests)
    requests->write(to_csv(result.requests));
  if (report)
    report->write(to_html(summary, result));
  fmt::print("{}", options.experiment.load.json ? to_json(summary) : to_text(summary));
  return 0;
}

} // namespace troupe::cli
