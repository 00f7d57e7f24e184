#pragma once

#include "model/hub/hub_cache.hpp"
#include "model/hub/hub_settings.hpp"
#include "net/http_client.hpp"

#include <map>

namespace troupe::hub {

class open_file;

/// The hub has no such model, or will not admit to it.
struct unknown_model : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What to do when the hub does not answer.
enum class if_away : bool { give_up, try_again };

/// Talks to the hub about one model, and tries again after failures that may pass. Its exceptions
/// give the cause; the caller names the file.
class hub_client {
public:
  hub_client(hub_settings settings, std::string repository, std::stop_token stop);

  /// The commit that a branch, tag or commit's prefix stands for now.
  std::string resolve(const std::string& revision);

  file_facts describe(const std::string& commit, const std::string& file);

  /// As describe, but a hub that does not answer gets one chance. A busy one is waited for.
  file_facts describe_if_reachable(const std::string& commit, const std::string& file);

  /// The names of all the commit's files, but for those that fail `is_contained`.
  std::vector<std::string> list(const std::string& commit, if_away then);

  /// Puts a sound copy of the file in its place in the cache. Goes on from an earlier attempt,
  /// and waits if another process is downloading the same contents.
  void download(const hub_cache& cache, const std::string& commit, const std::string& file,
                const file_facts& facts);

private:
  [[nodiscard]] net::http_request request_to(const std::string& path) const;
  [[nodiscard]] net::http_request request_for(const std::string& revision,
                                              const std::string& file) const;
  /// The time to wait for an answer that the model cannot start without.
  [[nodiscard]] duration patient_timeout() const;
  net::http_head head(const std::string& revision, const std::string& file, duration timeout);
  /// The commit of a revision by the hub's API, or an empty string if that does not know it.
  std::string look_up_commit(const std::string& revision);
  net::http_response get_page(const std::string& path, if_away then);
  /// Whether a bare 404 means that the commit lacks the file. Throws if its listing has the file.
  bool confirm_absence(const std::string& commit, const std::string& file, duration timeout);
  file_facts describe_once(const std::string& commit, const std::string& file, duration timeout);
  [[noreturn]] void throw_refusal(const net::http_head& reply) const;
  void download_rest(const std::string& commit, const std::string& file, const file_facts& facts,
                     const open_file& part);
  void download_checked(const std::string& commit, const std::string& file, const file_facts& facts,
                        const open_file& part);

  /// Repeats `attempt` until it returns, or fails several times without `progress` growing.
  void persist(
      const std::function<void()>& attempt,
      const std::function<std::uint64_t()>& progress = [] { return 0; });
  void pause(duration time) const;

  hub_settings settings_;
  std::string repository_;
  std::stop_token stop_;
  net::http_client http_;
  /// What `list` has returned, by commit.
  std::map<std::string, std::vector<std::string>> listings_;
};

} // namespace troupe::hub
