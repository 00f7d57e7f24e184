#include "cli/bench/bench_command.hpp"
#include "cli/doctor.hpp"
#include "cli/plan/plan_command.hpp"
#include "cli/profile/profile_command.hpp"
#include "cli/serve_command.hpp"
#include "cli/status/status_command.hpp"
#include "net/cluster/cluster_address.hpp"

#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <system_error>

namespace troupe::cli {
namespace {

constexpr int usage_error = 2;

struct command_line {
  CLI::App app{"Troupe serves language models behind the OpenAI API.", "troupe"};
  /// The exit status of the subcommand, once one has run.
  std::optional<int> status;

  /// Adds a subcommand, and returns it with the options that its flags are to fill in. If it is
  /// chosen, `run` is called at the end of a successful parse.
  template <class Options>
  std::pair<CLI::App&, Options&> add(const char* name, int (*run)(const Options&),
                                     const char* help) {
    const auto options = std::make_shared<Options>();
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([this, run, options] { status = run(*options); });
    return {command, *options};
  }
};

/// The value counts only after "=", so that the flag never swallows MODEL. Without one it is
/// "true".
void add_flag_with_optional_value(CLI::App& command, const std::string& flag,
                                  const std::string& help,
                                  const std::function<void(std::string)>& store) {
  command.add_flag(flag, help)->each(store)->multi_option_policy(CLI::MultiOptionPolicy::Throw);
}

void add_serve(command_line& line) {
  auto [command, arguments] = line.add("serve", run_serve, "Serve models behind the OpenAI API");
  command
      .add_option("MODEL", arguments.models,
                  "A GGUF file, a folder or owner/model[@revision][:TAG]")
      ->type_name("");
  command
      .add_option("--config", arguments.config_file,
                  "A JSON file with these flags as keys, and a list of services")
      ->type_name("FILE");
  for (const option& setting : all_options()) {
    const auto store = [&arguments,
                        key = std::string(setting.key)](std::vector<std::string> values) {
      arguments.flags[key] = std::move(values);
    };
    const std::string help(setting.help);
    if (setting.value_name.empty())
      command
          .add_flag_function(
              setting.flag(), [store](std::int64_t on) { store({on > 0 ? "true" : "false"}); },
              help)
          ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    else if (!setting.takes_next_word())
      add_flag_with_optional_value(command, setting.flag(), help,
                                   [store](const std::string& value) { store({value}); });
    else
      command
          .add_option(
              setting.flag(),
              [store](const CLI::results_t& values) {
                store(values);
                return true;
              },
              help)
          ->type_name(std::string(setting.value_name))
          ->take_all();
  }
}

/// Returns a function that gives `command` a flag with a value.
auto flag_adder(CLI::App& command) {
  return [&command](const char* flag, const char* type, auto& into, const char* help) {
    return command.add_option(flag, into, help)->type_name(type);
  };
}

void add_status(command_line& line) {
  auto [command, options] =
      line.add("status", run_status, "Show a cluster's nodes, models and load");
  flag_adder(command)("--url", "URL", options.url, "Any of its nodes [http://127.0.0.1:8080]");
  command.add_flag("--watch", options.watch, "Print again every second");
  command.add_flag("--json", options.json, "Print the node's /status on one line");
}

void add_bench(command_line& line) {
  auto [command, options] = line.add("bench", run_bench, "Load any OpenAI-compatible server");
  const auto add = flag_adder(command);
  add("--url", "URL", options.url, "The server [http://127.0.0.1:8080]");
  add("--model", "NAME", options.model, "The model [the first listed that writes text]");
  add("--concurrency", "N", options.concurrency, "Streams kept open at once [1]");
  add("--rate", "N", options.rate, "Or: requests a second, arriving at random");
  add("--trace", "FILE", options.trace, "Or: a CSV file of arrival times and lengths");
  add("--requests", "N", options.requests, "[one a stream, 100 at a rate, or the whole trace]");
  add("--input-tokens", "N", options.input_tokens, "Each prompt [128]; with a trace, the most");
  add("--output-tokens", "N", options.output_tokens, "Each reply [128]; with a trace, the most");
  add("--seed", "N", options.seed, "Repeats a run's prompts and arrivals");
  command.add_flag("--json", options.json, "Print the report as JSON");
}

void add_experiment(CLI::App& command, experiment_options& options) {
  const auto add = flag_adder(command);
  bench_options& load = options.load;
  add("SCENARIO", "", options.scenario_file, "A JSON file that describes the cluster")->required();
  add("--trace", "FILE", load.trace, "A CSV file of arrival times and lengths");
  add("--rate", "N", load.rate, "Or: requests a second, arriving at random");
  add("--requests", "N", load.requests, "[100 at a rate, or the whole trace]");
  add("--input-tokens", "N", load.input_tokens, "Each prompt [128]; with a trace, the most");
  add("--output-tokens", "N", load.output_tokens, "Each reply [128]; with a trace, the most");
  add("--rate-scale", "N", options.rate_scale, "Makes requests arrive N times as fast [1]");
  add("--seed", "N", load.seed, "Decides random arrivals and faults [0]");
  add("--log-level", "LEVEL", options.log_level, "Of the simulated nodes [error]")
      ->check(CLI::IsMember({"debug", "info", "warning", "error", "off"}));
  command.add_flag("--json", load.json, "Print the report as JSON");
}

void add_simulate(command_line& line) {
  auto [command, options] =
      line.add("simulate", run_simulate, "Replay requests on a simulated cluster");
  add_experiment(command, options.experiment);
  const auto add = flag_adder(command);
  add("--requests-out", "FILE", options.requests_file, "Write each request's times as CSV");
  add("--report", "FILE.html", options.report_file, "Write a page with plots");
}

void add_plan(command_line& line) {
  auto [command, options] =
      line.add("plan", run_plan, "Find the cheapest cluster that meets targets");
  const auto add = flag_adder(command);
  add("--target", "TARGET", options.targets, "As in ttft.p99=2s; also gap and e2e. Repeats")
      ->required()
      ->allow_extra_args(false);
  add("--survive", "N", options.survive, "Meet the targets with any N nodes lost [0]");
  add_experiment(command, options.experiment);
}

void add_profile(command_line& line) {
  auto [command, options] =
      line.add("profile", run_profile, "Measure this machine into a scenario");
  const auto add = flag_adder(command);
  add("MODEL", "", options.model, "A GGUF file, a folder or owner/model[@revision][:TAG]")
      ->required();
  add("--device", "DEVICE", options.flags["device"], "auto, cpu, cuda or cuda:N [auto]");
  add("--threads", "N", options.flags["threads"], "For the CPU [all that the process may use]");
  add("--cpu-products", "f32|fastest", options.flags["cpu_products"], "As for serve");
  add("--quantize", "int8|none", options.flags["quantize"], "As for serve");
  add("--kv-memory", "SIZE", options.flags["kv_memory"], "As for serve");
  add("--max-context", "N", options.flags["max_context"], "As for serve");
  add("--max-batch-size", "N", options.flags["max_batch_size"], "As for serve");
  add("--max-batch-tokens", "N", options.flags["max_batch_tokens"], "As for serve");
  add_flag_with_optional_value(
      command, "--random-weights", "As for serve",
      [&format = options.flags["random_weights"]](const std::string& value) { format = value; });
}

void add_doctor(command_line& line) {
  auto [command, options] = line.add("doctor", run_doctor, "List, check and measure the devices");
  command.add_option("--threads", options.threads, "For the CPU [all that the process may use]")
      ->check(CLI::Range(1, 1024));
  command.add_flag("--json", options.json, "Print the report as JSON");
}

int run_keygen(const std::string& file) {
  net::write_cluster_key(file);
  std::printf("Wrote %s. Copy it to each machine, keep it secret, and give it as --cluster-key.\n",
              file.c_str());
  return 0;
}

void add_keygen(command_line& line) {
  auto [command, file] = line.add("keygen", run_keygen, "Write a cluster key");
  flag_adder(command)("FILE", "", file, "Where to write it")->required();
}

/// Names the first word that was not understood, and what it resembles.
std::string describe_extra(const CLI::App& app) {
  const CLI::App& used = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  std::vector<std::string> known;
  for (const CLI::Option* flag : used.get_options())
    known.push_back(flag->get_name());
  for (const CLI::App* command : used.get_subcommands({}))
    known.push_back(command->get_name());
  const std::string extra = app.remaining(true).front();
  const std::string word = extra.substr(0, extra.find('='));
  return (word.starts_with('-') ? "unknown flag " : "unexpected argument ") + word + "." +
         suggest(word, known);
}

/// The arguments last first, as CLI11 takes them, with `help X` and `version` spelled as flags.
std::vector<std::string> reversed_arguments(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && (words.front() == "help" || words.front() == "version")) {
    words.push_back("--" + words.front());
    words.erase(words.begin());
  }
  return {words.rbegin(), words.rend()};
}

int run(int argc, char** argv) {
  command_line line;
  CLI::App& app = line.app;
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  app.require_subcommand(0, 1);
  for (const auto add : {add_serve, add_status, add_bench, add_simulate, add_plan, add_profile,
                         add_doctor, add_keygen})
    add(line);
  try {
    app.parse(reversed_arguments(argc, argv));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::string cause = app.remaining(true).empty() ? error.what() : describe_extra(app);
    std::fprintf(stderr, "troupe: %s\n", cause.c_str());
    return usage_error;
  }
  if (line.status)
    return *line.status;
  std::fputs(app.help().c_str(), stderr);
  return usage_error;
}

/// A report that was cut short by a full disk must not pass for a whole one.
void finish_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

} // namespace
} // namespace troupe::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails as on a full disk.
  try {
    const int status = troupe::cli::run(argc, argv);
    troupe::cli::finish_output();
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: %s\n", error.what());
    return 1;
  }
}
