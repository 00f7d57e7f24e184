#include "actors/link/packet_cutting.hpp"

#include <algorithm>

namespace troupe {
namespace {

template <class Packet>
class pieces {
public:
  explicit pieces(const Packet& whole) { made_.push_back({whole.from, whole.to}); }

  /// The packet to put that many more bytes in.
  Packet& with_room_for(std::size_t bytes) {
    if (filled_ > 0 && bytes > 0 && filled_ + bytes > bulk_frame_bytes) {
      made_.push_back({made_.back().from, made_.back().to});
      filled_ = 0;
    }
    filled_ += bytes;
    return made_.back();
  }

  template <class Part, class Size>
  void spread(Packet& whole, std::vector<Part> Packet::* list, Size bytes_of) {
    for (Part& part : whole.*list)
      (with_room_for(bytes_of(part)).*list).push_back(std::move(part));
  }

  /// Adds a list of small parts to the last packet.
  template <class Part>
  void append(Packet& whole, std::vector<Part> Packet::* list) {
    made_.back().*list = std::move(whole.*list);
  }

  std::vector<Packet> take() { return std::move(made_); }

private:
  std::vector<Packet> made_;
  std::size_t filled_ = 0;
};

constexpr auto sequence_bytes = [](const auto& part) {
  return part.work.tokens.size() * sizeof(token_id) +
         part.work.sampling.logit_bias.size() * sizeof(token_value) +
         part.work.sampling.grammar.size();
};

stage_rows slice(const stage_rows& rows, std::size_t first, std::size_t count, std::size_t width) {
  const token_id* tokens = &rows.tokens[first];
  const float* values = rows.activations.values.data() + first * width;
  return {rows.key,
          static_cast<std::uint32_t>(rows.position + first),
          {tokens, tokens + count},
          {{values, values + count * width}}};
}

} // namespace

std::vector<orders> cut_for_wire(orders packet) {
  pieces cut(packet);
  cut.spread(packet, &orders::starts, sequence_bytes);
  cut.spread(packet, &orders::relays, [](const relay_start& relay) { return relay.body.size(); });
  cut.spread(packet, &orders::batches, [](const batch_start& batch) {
    std::size_t bytes = 0;
    for (const batch_item& item : batch.items)
      bytes += item.bytes.size();
    return bytes;
  });
  cut.append(packet, &orders::credits);
  cut.append(packet, &orders::cancels);
  return cut.take();
}

std::vector<step_report> cut_for_wire(step_report packet) {
  pieces cut(packet);
  cut.append(packet, &step_report::updates);
  cut.append(packet, &step_report::relayed);
  for (batch_update& update : packet.batches) {
    if (update.results.empty())
      cut.with_room_for(0).batches.push_back(update);
    for (item_result& result : update.results) {
      auto& list = cut.with_room_for(result.bytes.size() + result.failure.size()).batches;
      if (list.empty() || list.back().lease != update.lease)
        list.push_back({update.lease});
      list.back().results.push_back(std::move(result));
    }
  }
  return cut.take();
}

std::vector<instance_traffic> cut_for_wire(instance_traffic packet) {
  pieces cut(packet);
  cut.append(packet, &instance_traffic::ends);
  cut.append(packet, &instance_traffic::pauses);
  cut.spread(packet, &instance_traffic::starts, sequence_bytes);
  cut.append(packet, &instance_traffic::ready);
  for (stage_rows& rows : packet.rows) {
    const std::size_t total = rows.tokens.size();
    const std::size_t width = rows.activations.values.size() / total;
    const std::size_t most =
        std::max<std::size_t>(bulk_frame_bytes / (width * sizeof(float) + 1), 1);
    if (total <= most) {
      cut.with_room_for(total * width * sizeof(float)).rows.push_back(std::move(rows));
      continue;
    }
    for (std::size_t first = 0; first < total; first += most) {
      const std::size_t count = std::min(most, total - first);
      cut.with_room_for(count * width * sizeof(float))
          .rows.push_back(slice(rows, first, count, width));
    }
  }
  cut.append(packet, &instance_traffic::drawn);
  cut.spread(packet, &instance_traffic::offers, sequence_bytes);
  cut.spread(packet, &instance_traffic::chunks,
             [](const kv_chunk& chunk) { return chunk.bytes.size(); });
  cut.append(packet, &instance_traffic::receipts);
  return cut.take();
}

} // namespace troupe
