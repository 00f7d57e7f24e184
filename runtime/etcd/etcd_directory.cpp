#include "runtime/etcd/etcd_directory.hpp"

#include "runtime/etcd/etcd_client.hpp"
#include "runtime/etcd/etcd_record.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

namespace troupe::net {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr std::string_view root = "/troupe/";
constexpr std::chrono::seconds lease_lifetime = 5s;
constexpr duration renewal_period = 1s;
/// Between two rounds of all the members, and between two listings.
constexpr duration retry_period = 250ms;

using key_values = std::map<std::string, std::string>;

} // namespace

/// Whenever it may have missed something, it lists all the keys again and writes those of its own
/// that differ. So restarts, lost data and compactions need no cases of their own.
class etcd_directory::worker {
public:
  worker(cluster_settings settings, std::uint64_t node, std::string own_endpoint,
         std::function<void(std::vector<std::string>)> found)
      : settings_(std::move(settings)), own_folder_(fmt::format("{}{:016x}/", root, node)),
        own_endpoint_(std::move(own_endpoint)), found_(std::move(found)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void publish(std::vector<instance_record> own) {
    const std::scoped_lock lock(mutex_);
    published_ = std::move(own);
  }

private:
  struct other_record {
    std::string value;
    /// The endpoint is empty if the record is skipped.
    std::string endpoint;
  };

  void run(const std::stop_token& stop) {
    std::size_t member = 0;
    while (!stop.stop_requested()) {
      try {
        follow(settings_.etcd[member], stop);
      } catch (const std::exception& error) {
        if (stop.stop_requested())
          break;
        report_failure(settings_.etcd[member], error);
        member = (member + 1) % settings_.etcd.size();
        if (member == 0)
          pause(stop);
      }
    }
    if (lease_ != 0)
      revoke(settings_.etcd[member]);
  }

  void pause(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any().wait_for(lock, stop, retry_period, [] { return false; });
  }

  /// Once an outage, and once more if it turns out to be a fault that waiting will not mend.
  void report_failure(const std::string& url, const std::exception& error) {
    const auto* transport = dynamic_cast<const http_error*>(&error);
    if (failures_[url].insert(transport == nullptr || transport->transient()).second)
      spdlog::warn("cannot use etcd at {}: {}. Trying again; the nodes found so far stay in use",
                   url, error.what());
  }

  void revoke(const std::string& url) const {
    try {
      etcd_client(url, settings_, {}).revoke_lease(lease_);
    } catch (const std::exception& error) {
      spdlog::debug("the lease at {} is left to expire: {}", url, error.what());
    }
  }

  /// Lists the keys and keeps up with them, until a stop request or until that must be done anew.
  void follow(const std::string& url, const std::stop_token& stop) {
    etcd_client etcd(url, settings_, stop);
    if (lease_ == 0 || !etcd.renew_lease(lease_))
      lease_ = etcd.grant_lease(lease_lifetime);
    instant renewed = steady_clock::now();
    const etcd_listing listing = etcd.list(root);
    start_from(listing);
    etcd.watch(root, listing.revision);
    write_own(etcd);
    if (failures_.erase(url) > 0)
      spdlog::info("etcd at {} works again", url);

    while (etcd.watching() && take_in(etcd.take_changes())) {
      if (steady_clock::now() - renewed >= renewal_period) {
        if (!etcd.renew_lease(lease_))
          break;
        renewed = steady_clock::now();
      }
      write_own(etcd);
    }
    pause(stop);
  }

  void start_from(const etcd_listing& listing) {
    std::map<std::string, other_record> earlier = std::exchange(others_, {});
    stored_.clear();
    last_write_ = listing.revision;
    for (const etcd_entry& entry : listing.entries) {
      if (entry.key.starts_with(own_folder_)) {
        // Under another lease it would soon vanish, so it counts as different.
        stored_[entry.key] = entry.lease == lease_ ? *entry.value : "";
      } else {
        others_.insert(earlier.extract(entry.key));
        note_other(entry);
      }
    }
    tell_endpoints();
  }

  /// False if something else has changed this node's own keys.
  bool take_in(const std::vector<etcd_entry>& changes) {
    for (const etcd_entry& change : changes) {
      if (!change.key.starts_with(own_folder_))
        note_other(change);
      else if (change.revision > last_write_)
        return false;
    }
    if (!changes.empty())
      tell_endpoints();
    return true;
  }

  void note_other(const etcd_entry& entry) {
    if (!entry.value) {
      others_.erase(entry.key);
      return;
    }
    const auto [place, fresh] = others_.try_emplace(entry.key);
    other_record& record = place->second;
    if (!fresh && record.value == *entry.value)
      return;
    record = {*entry.value};
    try {
      record.endpoint = endpoint_in(record.value);
    } catch (const std::invalid_argument& problem) {
      spdlog::warn("skipping etcd's record {}: {}", quote(entry.key), problem.what());
    }
  }

  void tell_endpoints() {
    std::set<std::string> endpoints;
    for (const auto& [key, record] : others_)
      // This node's own endpoint is in the records that its last life left behind.
      if (!record.endpoint.empty() && record.endpoint != own_endpoint_)
        endpoints.insert(record.endpoint);
    if (endpoints != told_) {
      told_ = std::move(endpoints);
      found_({told_->begin(), told_->end()});
    }
  }

  std::optional<std::vector<instance_record>> take_published() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(published_, std::nullopt);
  }

  /// One key a call, so that a node with many cannot put off the renewal of their lease.
  void write_own(etcd_client& etcd) {
    if (const auto records = take_published()) {
      wanted_.clear();
      for (const instance_record& record : *records)
        wanted_[key_of(record, own_folder_)] = value_of(record, own_endpoint_);
    }
    for (const auto& [key, value] : wanted_)
      if (const auto held = stored_.find(key); held == stored_.end() || held->second != value) {
        last_write_ = etcd.put(key, value, lease_);
        stored_[key] = value;
        return;
      }
    const auto unwanted = std::ranges::find_if(
        stored_, [&](const auto& entry) { return !wanted_.contains(entry.first); });
    if (unwanted != stored_.end()) {
      last_write_ = etcd.erase(unwanted->first);
      stored_.erase(unwanted);
    }
  }

  const cluster_settings settings_;
  const std::string own_folder_;
  const std::string own_endpoint_;
  const std::function<void(std::vector<std::string>)> found_;

  std::mutex mutex_;
  /// The latest set, until the thread takes it. All that follows is the thread's alone.
  std::optional<std::vector<instance_record>> published_;

  std::int64_t lease_ = 0;
  key_values wanted_;
  /// This node's keys as etcd has them, as of the revision `last_write_`.
  key_values stored_;
  std::int64_t last_write_ = 0;
  std::map<std::string, other_record> others_;
  /// The first listing is told even if it is empty, since the node waits for it.
  std::optional<std::set<std::string>> told_;
  /// For each member that is failing, whether the failures logged so far were transient.
  std::map<std::string, std::set<bool>> failures_;
  std::jthread thread_;
};

etcd_directory::etcd_directory(const cluster_settings& settings, std::uint64_t node,
                               std::string own_endpoint,
                               std::function<void(std::vector<std::string>)> found) {
  check_etcd_settings(settings);
  if (!is_endpoint(own_endpoint))
    throw std::runtime_error(
        fmt::format("etcd needs the HOST:PORT that other nodes can dial, not {}; see --advertise",
                    quote(own_endpoint)));
  worker_ = std::make_unique<worker>(settings, node, std::move(own_endpoint), std::move(found));
}

etcd_directory::~etcd_directory() = default;

void etcd_directory::publish(const std::vector<instance_record>& own) {
  worker_->publish(own);
}

} // namespace troupe::net
