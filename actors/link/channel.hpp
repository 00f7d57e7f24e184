#pragma once

#include "actors/link/bulk_assembler.hpp"
#include "actors/link/bulk_queue.hpp"
#include "actors/link/bulk_window.hpp"
#include "actors/link/frames.hpp"
#include "actors/link/urgent_budget.hpp"

namespace troupe {

struct outgoing_frame {
  /// Whether it goes on the connection for bulk data.
  bool is_bulk = false;
  std::string bytes;
  std::size_t padding = 0;
};

/// The packets to and from one peer. What is small is *urgent*, and leaves at once, within a
/// budget. The rest goes in parcels, through a window, on a connection of its own. Each flow keeps
/// its order across the two: it stays in parcels while any are on their way, and a parcel waits at
/// its receiver for the urgent packets that were sent before it.
class channel {
public:
  /// Gives the time of the packets that are sent next.
  void advance(instant now) { budget_.refill(window_.meter().bytes_per_s(), now); }

  void send(orders packet);
  void send(step_report packet);
  void send(instance_traffic packet);
  /// Drops what an actor that has ended still has queued.
  void send(const farewell& notice);
  void send(card_request request);
  void send(card_reply reply);

  /// Sends zeros until the bandwidth has been measured, unless there is real data to measure by.
  void probe();
  void set_round_trip(duration time) { window_.set_round_trip(time); }

  /// Takes any frame from the peer, and returns those that are now to be acted on, in order.
  /// Throws std::runtime_error if the peer breaks the protocol.
  std::vector<frame> receive(frame message, instant now);
  /// What the events so far allow to be sent.
  std::vector<outgoing_frame> take_output(instant now);

  /// Whether all that was sent in parcels has been received.
  [[nodiscard]] bool idle() const { return queue_.empty(); }
  /// Whether bulk data is crossing in either direction, and so lengthens a round trip.
  [[nodiscard]] bool is_loaded(instant now) const;
  /// The bulk data that has no receipt yet, less a probe's zeros.
  [[nodiscard]] std::uint64_t queued_bytes() const;
  [[nodiscard]] const bulk_window& window() const { return window_; }

private:
  template <class Packet>
  void sort(Packet packet);
  void send_urgent(frame message);
  void send_parcel(const flow_id& flow, frame message);
  void take_receipt(const bulk_receipt& receipt, instant now);
  void hand_over(frame message, std::vector<frame>& due);

  urgent_budget budget_;
  bulk_queue queue_;
  bulk_window window_;
  std::vector<outgoing_frame> output_;
  std::uint64_t urgent_sent_ = 0;
  /// A probe ends once the meter has taken this many samples.
  std::uint64_t probe_until_ = 0;

  bulk_assembler assembler_;
  /// Chunks that have overtaken an urgent packet, with the times when they came. The sender's
  /// window bounds them, since they have no receipts.
  std::deque<std::pair<bulk_chunk, instant>> early_;
  std::size_t early_bytes_ = 0;
  std::uint64_t urgent_received_ = 0;
  std::optional<instant> last_chunk_;
};

} // namespace troupe
