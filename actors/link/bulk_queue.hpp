#pragma once

#include "messages/bulk.hpp"
#include "messages/traffic.hpp"

#include <deque>
#include <functional>
#include <map>

namespace troupe {

/// All that one actor sends another about one lease. A link keeps the order within a flow only.
struct flow_id {
  address from;
  address to;
  sequence_key key;

  auto operator<=>(const flow_id&) const = default;
};

/// The parcels that wait for one peer, and the chunks of them that have no receipt yet. Chunks come
/// in turn from the oldest flow, so that it ends, and from the shortest, so that a short prompt
/// does not wait for a long one.
class bulk_queue {
public:
  struct padded_chunk {
    bulk_chunk chunk;
    std::size_t padding = 0;
  };

  /// `after` is that of a `bulk_chunk`. The `padding` is sent, but is never in memory.
  void push(const flow_id& flow, std::string bytes, std::uint64_t padding, std::uint64_t after);
  /// Drops what a flow has not sent, and has the receiver drop any parcel that was begun.
  void cancel(const flow_id& flow);
  /// Cancels the flows that match. Returns whether any of them still has a chunk on its way.
  bool cancel_if(const std::function<bool(const flow_id&)>& matches);

  [[nodiscard]] bool has_unsent() const { return unsent_parcels_ > 0; }
  /// Takes a chunk of at most `size` bytes. There must be something unsent.
  [[nodiscard]] padded_chunk next_chunk(std::size_t size);
  void note_receipt();

  /// Whether some of a flow has yet to reach its receiver, so that the rest must follow it here.
  [[nodiscard]] bool holds(const flow_id& flow) const { return flows_.contains(flow); }
  [[nodiscard]] bool empty() const { return flows_.empty(); }
  /// The bytes that have no receipt yet.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t bytes_of(const flow_id& flow) const;

private:
  struct parcel {
    std::uint64_t id = 0;
    std::uint64_t after = 0;
    std::string bytes;
    /// With its padding; a cancelled parcel is cut to what has been sent.
    std::uint64_t size = 0;
    std::uint64_t sent = 0;
    bool cancelled = false;
  };

  struct flow_state {
    std::deque<parcel> parcels;
    std::uint64_t unsent_bytes = 0;
    std::size_t chunks_in_flight = 0;
  };

  using flow_map = std::map<flow_id, flow_state>;

  [[nodiscard]] flow_map::iterator whose_turn();

  flow_map flows_;
  std::deque<std::pair<flow_map::iterator, std::size_t>> in_flight_;
  std::size_t unsent_parcels_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t last_parcel_ = 0;
  bool is_oldest_turn_ = false;
};

} // namespace troupe
