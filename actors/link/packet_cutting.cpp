#include "actors/link/packet_cutting.hpp"

#include "actors/link/packet_parts.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

template <class Packet>
class pieces {
public:
  pieces(const Packet& whole, const std::function<void(Packet)>& take)
      : open_{whole.from, whole.to}, take_(take) {}

  /// The packet to put that many more bytes in.
  Packet& with_room_for(std::size_t bytes) {
    if (filled_ > 0 && bytes > 0 && filled_ + bytes > bulk_piece_bytes)
      close();
    filled_ += bytes;
    return open_;
  }

  template <class Part>
  void spread(Packet& whole, std::vector<Part> Packet::* list) {
    for (Part& part : whole.*list)
      (with_room_for(payload_of(part)).*list).push_back(std::move(part));
  }

  /// Adds a list of small parts to the last packet.
  template <class Part>
  void append(Packet& whole, std::vector<Part> Packet::* list) {
    open_.*list = std::move(whole.*list);
  }

  void close() {
    take_(std::exchange(open_, Packet{open_.from, open_.to}));
    filled_ = 0;
  }

private:
  Packet open_;
  const std::function<void(Packet)>& take_;
  std::size_t filled_ = 0;
};

stage_rows slice(const stage_rows& rows, std::size_t first, std::size_t count, std::size_t width) {
  const token_id* tokens = &rows.tokens[first];
  const float* values = rows.activations.values.data() + first * width;
  return {rows.key,
          static_cast<std::uint32_t>(rows.position + first),
          {tokens, tokens + count},
          {{values, values + count * width}},
          rows.row_padding,
          rows.step_ns * count / rows.tokens.size()};
}

} // namespace

void cut_for_wire(orders packet, const std::function<void(orders)>& take) {
  take(std::move(packet));
}

void cut_for_wire(step_report packet, const std::function<void(step_report)>& take) {
  pieces cut(packet, take);
  cut.append(packet, &step_report::updates);
  cut.append(packet, &step_report::relayed);
  for (batch_update& update : packet.batches) {
    if (update.results.empty())
      cut.with_room_for(0).batches.push_back(update);
    for (item_result& result : update.results) {
      auto& list = cut.with_room_for(payload_of(result)).batches;
      if (list.empty() || list.back().lease != update.lease)
        list.push_back({.lease = update.lease, .step_ns = std::exchange(update.step_ns, 0)});
      list.back().results.push_back(std::move(result));
    }
  }
  cut.close();
}

void cut_for_wire(instance_traffic packet, const std::function<void(instance_traffic)>& take) {
  pieces cut(packet, take);
  cut.append(packet, &instance_traffic::ends);
  cut.append(packet, &instance_traffic::pauses);
  cut.spread(packet, &instance_traffic::starts);
  cut.append(packet, &instance_traffic::ready);
  for (stage_rows& rows : packet.rows) {
    const std::size_t total = std::max<std::size_t>(rows.tokens.size(), 1);
    const std::size_t width = rows.activations.values.size() / total;
    const std::size_t row_bytes = payload_of(rows) / total;
    const std::size_t most = std::max<std::size_t>(bulk_piece_bytes / (row_bytes + 1), 2);
    if (total <= most) {
      cut.with_room_for(total * row_bytes).rows.push_back(std::move(rows));
      continue;
    }
    for (std::size_t first = 0; first < total; first += most) {
      const std::size_t count = std::min(most, total - first);
      cut.with_room_for(count * row_bytes).rows.push_back(slice(rows, first, count, width));
    }
  }
  cut.append(packet, &instance_traffic::drawn);
  cut.spread(packet, &instance_traffic::offers);
  cut.spread(packet, &instance_traffic::chunks);
  cut.append(packet, &instance_traffic::receipts);
  cut.append(packet, &instance_traffic::taken);
  cut.close();
}

} // namespace troupe
