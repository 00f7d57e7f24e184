#include "actors/link/channel.hpp"

#include "actors/link/packet_cutting.hpp"
#include "actors/link/packet_parts.hpp"

#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr flow_id probe_flow{};
constexpr std::uint64_t probe_bytes = 4 << 20;
constexpr std::uint64_t probe_samples = 3;
/// So much real data takes a probe's place.
constexpr std::uint64_t measuring_bytes = 128 << 10;

std::size_t memory_of(const bulk_chunk& chunk) {
  return sizeof(chunk) + chunk.bytes.size();
}

flow_id card_flow(const std::string& fingerprint) {
  return {.key = {.lease = std::hash<std::string>{}(fingerprint) | 1}};
}

/// Whether a `channel` sends frames of that kind, and counts those that are urgent.
bool is_packet(const frame& message) {
  return std::holds_alternative<orders>(message) || std::holds_alternative<step_report>(message) ||
         std::holds_alternative<instance_traffic>(message) ||
         std::holds_alternative<farewell>(message) ||
         std::holds_alternative<card_request>(message) ||
         std::holds_alternative<card_reply>(message);
}

std::uint64_t padding_in(const frame& message) {
  std::uint64_t padding = 0;
  if (const auto* traffic = std::get_if<instance_traffic>(&message))
    for (const stage_rows& rows : traffic->rows)
      padding += padding_of(rows);
  return padding;
}

} // namespace

template <class Packet>
void channel::sort(Packet packet) {
  const auto for_each_part = [&packet](auto visit) {
    for_each_list(packet, [&](auto list) { std::ranges::for_each(packet.*list, visit); });
  };
  std::uint64_t total = 0;
  for_each_part([&total](const auto& part) { total += payload_of(part); });
  if (queue_.empty() && budget_.take(total)) {
    send_urgent(std::move(packet));
    return;
  }

  std::map<sequence_key, std::uint64_t> sizes;
  for_each_part([&](const auto& part) { sizes[key_of(packet, part)] += payload_of(part); });
  std::multimap<std::uint64_t, sequence_key> smallest_first;
  for (const auto& [key, size] : sizes)
    smallest_first.emplace(size, key);
  Packet urgent{packet.from, packet.to};
  std::map<sequence_key, Packet> parcels;
  for (const auto& [size, key] : smallest_first)
    if (queue_.holds({packet.from, packet.to, key}) || !budget_.take(size))
      parcels.emplace(key, urgent);

  for_each_list(packet, [&](auto list) {
    for (auto& part : packet.*list) {
      const auto parcel = parcels.find(key_of(packet, part));
      ((parcel != parcels.end() ? parcel->second : urgent).*list).push_back(std::move(part));
    }
  });
  if (parcels.size() < sizes.size() || sizes.empty())
    send_urgent(std::move(urgent));
  for (auto& [key, parcel] : parcels)
    cut_for_wire(std::move(parcel), [this, flow = flow_id{packet.from, packet.to, key}](
                                        Packet piece) { send_parcel(flow, std::move(piece)); });
}

void channel::send(orders packet) {
  for (const lease_id lease : packet.cancels)
    queue_.cancel({packet.from, packet.to, key_of(packet, lease)});
  sort(std::move(packet));
}

void channel::send(step_report packet) {
  sort(std::move(packet));
}

void channel::send(instance_traffic packet) {
  for (const sequence_key& key : packet.ends)
    queue_.cancel({packet.from, packet.to, key});
  sort(std::move(packet));
}

void channel::send(const farewell& notice) {
  if (queue_.cancel_if([&notice](const flow_id& flow) { return flow.from == notice.actor; }))
    send_parcel({.key = {notice.actor}}, notice);
  else
    send_urgent(notice);
}

void channel::send(card_request request) {
  send_urgent(std::move(request));
}

void channel::send(card_reply reply) {
  if (const flow_id flow = card_flow(reply.fingerprint); !queue_.holds(flow))
    send_parcel(flow, std::move(reply));
}

void channel::send_urgent(frame message) {
  const std::uint64_t padding = padding_in(message);
  output_.push_back({false, encode_frame(std::move(message)), padding});
  ++urgent_sent_;
}

void channel::send_parcel(const flow_id& flow, frame message) {
  const std::uint64_t padding = padding_in(message);
  std::string bytes = encode_frame(std::move(message));
  // Small parcels measure nothing, and pass a probe anyway.
  if (bytes.size() + padding > measuring_bytes)
    queue_.cancel(probe_flow);
  queue_.push(flow, std::move(bytes), padding, urgent_sent_);
}

void channel::probe() {
  if (queue_.holds(probe_flow) || queue_.bytes() > measuring_bytes)
    return;
  queue_.push(probe_flow, {}, probe_bytes, 0);
  probe_until_ = window_.meter().samples_taken() + probe_samples;
}

std::vector<outgoing_frame> channel::take_output(instant now) {
  while (queue_.has_unsent() && window_.room(now) > 0) {
    auto [chunk, padding] = queue_.next_chunk(window_.room(now));
    window_.note_sent(chunk.bytes.size() + padding, now);
    output_.push_back({true, encode_frame(std::move(chunk)), padding});
  }
  return std::exchange(output_, {});
}

void channel::take_receipt(const bulk_receipt& receipt, instant now) {
  if (window_.empty())
    throw std::runtime_error("it acknowledged bulk data that was never sent");
  window_.note_receipt(duration(receipt.arrived_ns), now);
  queue_.note_receipt();
  if (window_.meter().samples_taken() >= probe_until_)
    queue_.cancel(probe_flow);
}

std::vector<frame> channel::receive(frame message, instant now) {
  std::vector<frame> due;
  if (const auto* receipt = std::get_if<bulk_receipt>(&message)) {
    take_receipt(*receipt, now);
  } else if (auto* chunk = std::get_if<bulk_chunk>(&message)) {
    early_bytes_ += memory_of(*chunk);
    if (early_bytes_ > 4 * bulk_window::largest_size)
      throw std::runtime_error("it sent bulk data beyond its window");
    early_.emplace_back(std::move(*chunk), now);
    last_chunk_ = now;
  } else {
    urgent_received_ += is_packet(message) ? 1 : 0;
    hand_over(std::move(message), due);
  }
  for (; !early_.empty() && early_.front().first.after <= urgent_received_; early_.pop_front()) {
    auto& [chunk, arrived] = early_.front();
    early_bytes_ -= memory_of(chunk);
    output_.push_back({false, encode_frame(bulk_receipt{arrived.time_since_epoch().count()})});
    if (const std::string parcel = assembler_.take(std::move(chunk)); !parcel.empty())
      hand_over(decode_frame(parcel), due);
  }
  return due;
}

/// What the peer no longer wants is dropped here, and a card is not made again while it travels.
void channel::hand_over(frame message, std::vector<frame>& due) {
  if (const auto* given = std::get_if<orders>(&message)) {
    for (const lease_id lease : given->cancels)
      queue_.cancel({given->to, given->from, key_of(*given, lease)});
  } else if (const auto* notice = std::get_if<farewell>(&message)) {
    queue_.cancel_if([notice](const flow_id& flow) { return flow.to == notice->actor; });
  } else if (const auto* request = std::get_if<card_request>(&message)) {
    if (request->cancels)
      queue_.cancel(card_flow(request->fingerprint));
    if (request->cancels || queue_.holds(card_flow(request->fingerprint)))
      return;
  }
  due.push_back(std::move(message));
}

std::uint64_t channel::queued_bytes() const {
  return queue_.bytes() - queue_.bytes_of(probe_flow);
}

bool channel::is_loaded(instant now) const {
  return !window_.empty() || (last_chunk_ && now < *last_chunk_ + 200ms);
}

} // namespace troupe
