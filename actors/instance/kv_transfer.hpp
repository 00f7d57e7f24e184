#pragma once

#include "messages/kv_room.hpp"
#include "messages/steps.hpp"
#include "messages/traffic.hpp"

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <optional>

/// The two ends of a KV transfer: a stream of acknowledged chunks between two lists of pages. Who
/// owns the pages is the scheduler's business; it drops a transfer before it lets them go.
namespace troupe {

/// A transfer that stands still for this long is given up, and its pages are freed.
inline constexpr duration transfer_timeout = std::chrono::seconds(10);
/// How long a finished prompt waits for its decode instance to have room.
inline constexpr duration offer_timeout = std::chrono::seconds(30);

struct transfer_plan {
  sequence_key key;
  address peer;
  std::vector<std::uint32_t> pages;
  std::uint32_t tokens = 0;
  std::uint64_t request = 0;
};

/// What both ends keep: their transfers, in the order of their turns, each with a deadline.
template <class Progress>
class kv_transfers {
public:
  explicit kv_transfers(const engine_limits& limits)
      : page_bytes_(limits.page_bytes), page_tokens_(limits.page_tokens), groups_(limits.groups),
        token_seconds_(limits.transfer_seconds) {}

  [[nodiscard]] std::size_t size() const { return transfers_.size(); }

  void drop(const sequence_key& key) {
    transfers_.remove_if([&key](const transfer& each) { return each.key == key; });
  }

  [[nodiscard]] std::vector<sequence_key> overdue(instant now) const {
    std::vector<sequence_key> keys;
    for (const transfer& each : transfers_)
      if (each.expiry <= now)
        keys.push_back(each.key);
    return keys;
  }

  [[nodiscard]] instant next_deadline() const {
    instant due = instant::max();
    for (const transfer& each : transfers_)
      due = std::min({due, each.expiry, each.wake});
    return due;
  }

protected:
  struct transfer : transfer_plan, Progress {
    instant expiry;
    instant wake = instant::max();
  };

  transfer* find(const sequence_key& key) {
    for (transfer& each : transfers_)
      if (each.key == key)
        return &each;
    return nullptr;
  }

  /// Transfers with one peer go in turn, so progress on any keeps the rest alive.
  void note_progress(address peer, instant now) {
    for (transfer& each : transfers_)
      if (each.peer == peer)
        each.expiry = std::max(each.expiry, now + transfer_timeout);
  }

  [[nodiscard]] std::uint64_t total(const transfer& of) const {
    return of.pages.size() * page_bytes_;
  }

  [[nodiscard]] duration simulated_time(const transfer& of) const {
    return from_seconds(static_cast<double>(kv_tokens_of(groups_, page_tokens_, of.tokens)) *
                        token_seconds_);
  }

  [[nodiscard]] std::vector<std::uint32_t> pages_at(const transfer& of, std::uint64_t offset,
                                                    std::uint64_t count) const {
    const std::uint32_t* first = &of.pages.at(offset / page_bytes_);
    return {first, first + count};
  }

  std::uint64_t page_bytes_;
  std::uint32_t page_tokens_;
  page_groups groups_;
  double token_seconds_;
  std::list<transfer> transfers_;
};

/// Offsets into a transfer's bytes.
struct sending_progress {
  bool accepted = false;
  std::uint64_t read = 0;
  std::uint64_t sent = 0;
  std::uint64_t acknowledged = 0;
  /// The bytes read from the device, of which the first slab has been sent up to `slab_sent`.
  std::deque<std::string> slabs;
  std::size_t slab_sent = 0;
};

class kv_sender : public kv_transfers<sending_progress> {
public:
  /// The bytes that one instance may be sent ahead of its receipts, which bounds the link's queue.
  static constexpr std::uint64_t window = 8 * bulk_piece_bytes;

  using kv_transfers::kv_transfers;

  /// Begins a transfer whose offer has been sent.
  void begin(transfer_plan plan, instant now);
  /// Moves the newest transfer forward, so that the requests' transfers alternate.
  void interleave_newest();
  /// Takes a receipt, and returns whether its transfer is complete.
  bool acknowledge(address from, const kv_receipt& receipt, instant now);
  /// Reads ahead by up to `budget` bytes for each receiver.
  std::vector<page_copy> plan_reads(std::uint64_t budget);
  void finish_reads(std::vector<std::string> read);
  void send(std::map<address, instance_traffic>& mail, instant now);

private:
  std::vector<sequence_key> reading_;
};

struct receiving_progress {
  instant start;
  std::uint64_t skipped = 0;
  std::uint64_t received = 0;
  std::optional<std::uint64_t> acknowledged;
  bool complete = false;
  /// The last bytes received, which no step has taken yet.
  std::string unwritten;
};

class kv_receiver : public kv_transfers<receiving_progress> {
public:
  /// With more than this waiting for the device, receipts are held back.
  static constexpr std::uint64_t max_unwritten = 256 << 20;

  struct arrival {
    sequence_key key;
    std::uint64_t bytes = 0;
    duration time{};
  };

  using kv_transfers::kv_transfers;

  /// Begins a transfer whose first `cached` pages need not come.
  void begin(transfer_plan plan, std::size_t cached, instant now);
  /// A chunk that is not the next of a transfer under way is dropped.
  void take(address from, const kv_chunk& chunk, instant now);
  /// Whether the sender has done its part.
  [[nodiscard]] bool has_all(const sequence_key& key);
  std::vector<page_copy> plan_writes();
  void finish_writes() { writing_ = false; }
  void send(std::map<address, instance_traffic>& mail);
  /// Ends the transfers whose pages are all in place. Their last receipts must have been sent.
  std::vector<arrival> take_arrivals(instant now);

private:
  bool writing_ = false;
};

} // namespace troupe
