#include "actors/link/bulk_queue.hpp"

#include <algorithm>
#include <utility>

namespace troupe {

void bulk_queue::push(const flow_id& flow, std::string bytes, std::uint64_t padding,
                      std::uint64_t after) {
  flow_state& state = flows_[flow];
  const std::uint64_t size = bytes.size() + padding;
  state.parcels.push_back({++last_parcel_, after, std::move(bytes), size});
  state.unsent_bytes += size;
  bytes_ += size;
  ++unsent_parcels_;
}

void bulk_queue::cancel(const flow_id& flow) {
  const auto found = flows_.find(flow);
  if (found == flows_.end())
    return;
  flow_state& state = found->second;
  bytes_ -= std::exchange(state.unsent_bytes, 0);
  unsent_parcels_ -=
      std::erase_if(state.parcels, [](const parcel& each) { return each.sent == 0; });
  for (parcel& begun : state.parcels) {
    std::string().swap(begun.bytes);
    begun.size = begun.sent;
    begun.cancelled = true;
  }
  if (state.parcels.empty() && state.chunks_in_flight == 0)
    flows_.erase(found);
}

bool bulk_queue::cancel_if(const std::function<bool(const flow_id&)>& matches) {
  bool is_under_way = false;
  for (auto next = flows_.begin(); next != flows_.end();)
    if (const flow_id flow = (next++)->first; matches(flow)) {
      cancel(flow);
      is_under_way = is_under_way || holds(flow);
    }
  return is_under_way;
}

bulk_queue::flow_map::iterator bulk_queue::whose_turn() {
  is_oldest_turn_ = !is_oldest_turn_;
  return std::ranges::min_element(flows_, {}, [this](const auto& each) {
    const flow_state& state = each.second;
    return state.parcels.empty()
               ? std::pair(UINT64_MAX, UINT64_MAX)
               : std::pair(is_oldest_turn_ ? 0 : state.unsent_bytes, state.parcels.front().id);
  });
}

bulk_queue::padded_chunk bulk_queue::next_chunk(std::size_t size) {
  const auto chosen = whose_turn();
  flow_state& state = chosen->second;
  parcel& next = state.parcels.front();
  size = std::min<std::uint64_t>(size, next.size - next.sent);
  padded_chunk made{bulk_chunk{next.id, std::min(next.sent, next.bytes.size()), next.after}};
  made.chunk.bytes = next.bytes.substr(made.chunk.offset, size);
  made.padding = size - made.chunk.bytes.size();
  next.sent += size;
  if (next.sent == next.size) {
    made.chunk.state = next.cancelled ? parcel_state::cancelled : parcel_state::whole;
    state.parcels.pop_front();
    --unsent_parcels_;
  }
  state.unsent_bytes -= size;
  ++state.chunks_in_flight;
  in_flight_.emplace_back(chosen, size);
  return made;
}

std::uint64_t bulk_queue::bytes_of(const flow_id& flow) const {
  const auto found = flows_.find(flow);
  if (found == flows_.end())
    return 0;
  std::uint64_t bytes = found->second.unsent_bytes;
  for (const auto& [owner, size] : in_flight_)
    bytes += owner == found ? size : 0;
  return bytes;
}

void bulk_queue::note_receipt() {
  const auto [flow, size] = in_flight_.front();
  in_flight_.pop_front();
  bytes_ -= size;
  if (--flow->second.chunks_in_flight == 0 && flow->second.parcels.empty())
    flows_.erase(flow);
}

} // namespace troupe
