#pragma once

#include "net/http_client.hpp"

#include <optional>
#include <vector>

namespace troupe::net {

/// Names a transfer. A pump's owner chooses it, and never reuses it.
using transfer_id = std::uint64_t;

/// What an owner asks of its pump, which applies it in the order of the members.
struct pump_orders {
  std::map<transfer_id, http_request> starts;
  /// Bytes of the body, counted from its start, after which the transfer pauses; 0 until given.
  /// The read that passes the limit is delivered whole.
  std::map<transfer_id, std::uint64_t> allowances;
  /// The transfers to end, whose connections close within a tenth of a second.
  std::vector<transfer_id> cancels;

  [[nodiscard]] bool empty() const {
    return starts.empty() && allowances.empty() && cancels.empty();
  }
};

/// The next part of one reply.
struct transfer_progress {
  std::optional<http_head> head;
  std::string bytes;
  bool ended = false;
  /// Why it ended before the reply was whole; else empty.
  std::string failure;
};

using pump_news = std::map<transfer_id, transfer_progress>;

/// Runs transfers on a thread of its own, for an owner that must never block.
class http_pump {
public:
  /// `listener` is called on that thread. It may still hear of a transfer that was cancelled.
  explicit http_pump(std::function<void(pump_news)> listener);
  /// Closes every connection. The listener is not called afterwards.
  ~http_pump();

  void post(pump_orders orders);

private:
  class worker;
  std::unique_ptr<worker> worker_;
};

} // namespace troupe::net
