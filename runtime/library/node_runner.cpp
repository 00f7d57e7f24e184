#include "runtime/library/node_runner.hpp"

#include "config/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

namespace troupe {
namespace {

struct node_arguments {
  serve_arguments serve;
  bool http = true;
};

[[noreturn]] void refuse_flag(const std::string& flag) {
  std::vector<std::string> known{"--config", "--no-http"};
  for (const option& setting : all_options())
    known.push_back(setting.flag());
  throw std::runtime_error(
      fmt::format("{} is not one of the flags of `troupe serve`.{}", flag, suggest(flag, known)));
}

node_arguments read_arguments(const std::vector<std::string>& words) {
  node_arguments read;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-')) {
      read.serve.models.push_back(*word);
      continue;
    }
    if (*word == "--no-http") {
      read.http = false;
      continue;
    }
    const std::size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    const auto setting = std::ranges::find(all_options(), flag, &option::flag);
    const bool is_config = flag == "--config";
    if (!is_config && setting == all_options().end())
      refuse_flag(flag);
    std::string value = "true";
    if (equals != std::string::npos)
      value = word->substr(equals + 1);
    else if (is_config || setting->takes_next_word())
      value = ++word != words.end() ? *word : throw std::runtime_error(flag + " needs a value");
    if (is_config && !read.serve.config_file.empty())
      throw std::runtime_error("--config is given more than once; keep one");
    if (is_config)
      read.serve.config_file = value;
    else
      read.serve.flags[std::string(setting->key)].push_back(value);
  }
  return read;
}

/// Threads that start meanwhile inherit this, so the program's signals go to its own threads, and a
/// broken connection raises no SIGPIPE.
class signals_blocked {
public:
  signals_blocked() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int own : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP})
      sigdelset(&signals, own);
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
  sigset_t before_{};
};

} // namespace

node::runner::runner(const std::vector<std::string>& arguments,
                     std::vector<user_service> functions) {
  const node_arguments given = read_arguments(arguments);
  const configuration config = read_configuration(given.serve);
  check_functions(functions, config);
  set_up_library_log(config.node);

  node_host host{.http = given.http};
  for (const user_service& function : functions)
    host.services.push_back(function.name);
  host.deploy = std::bind_front(deploy_functions, std::move(functions), config.admission);
  host.on_handle = [this](std::unique_ptr<node_handle> handle) {
    const std::lock_guard lock(mutex_);
    handle_ = std::move(handle);
    if (handle_)
      addresses_ = handle_->addresses();
    changed_.notify_all();
  };
  const signals_blocked for_the_new_thread;
  thread_ =
      std::jthread([this, config, host](const std::stop_token& stop) { run(config, host, stop); });
}

void node::runner::run(const configuration& config, const node_host& host,
                       const std::stop_token& stop) {
  std::string failure;
  try {
    serve(config, stop, host);
  } catch (...) {
    failure = detail::explain_exception("");
  }
  const std::lock_guard lock(mutex_);
  failure_ = failure;
  ended_ = true;
  changed_.notify_all();
}

std::unique_lock<std::mutex> node::runner::lock_handle() {
  if (in_user_function())
    throw std::logic_error("a service's own functions must not call a node");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return handle_ || ended_; });
  if (!handle_)
    throw call_error(error_kind::unavailable, failure_.empty()
                                                  ? "The node has stopped."
                                                  : "The node has given up: " + failure_);
  return lock;
}

bool node::runner::wait_for_end(duration timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [this] { return ended_; });
}

void node::runner::throw_failure() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty())
    throw std::runtime_error(failure_);
}

node_addresses node::runner::addresses() {
  const std::lock_guard lock(mutex_);
  return addresses_;
}

} // namespace troupe
