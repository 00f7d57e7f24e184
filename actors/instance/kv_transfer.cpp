#include "actors/instance/kv_transfer.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace troupe {

void kv_sender::begin(transfer_plan plan, instant now) {
  transfers_.push_back({std::move(plan), {}, now + offer_timeout});
}

void kv_sender::interleave_newest() {
  const auto request_of = [](const transfer& each) {
    return std::pair(each.key.dispatcher, each.request);
  };
  const auto newest = std::prev(transfers_.end());
  const auto own = std::ranges::count(transfers_, request_of(*newest), request_of);
  std::map<std::pair<address, std::uint64_t>, std::ptrdiff_t> passed;
  auto next = transfers_.begin();
  while (next != newest && ++passed[request_of(*next)] <= own)
    ++next;
  transfers_.splice(next, transfers_, newest);
}

bool kv_sender::acknowledge(address from, const kv_receipt& receipt, instant now) {
  transfer* found = find(receipt.key);
  if (found == nullptr || found->peer != from)
    return false;
  if (!std::exchange(found->accepted, true)) {
    found->read = found->sent = std::min(receipt.offset, total(*found));
    found->expiry = now + simulated_time(*found) + transfer_timeout;
    if (page_bytes_ == 0)
      found->wake = now + simulated_time(*found);
  }
  found->acknowledged = std::min(receipt.offset, found->sent);
  note_progress(from, now);
  return receipt.complete;
}

std::vector<page_copy> kv_sender::plan_reads(std::uint64_t budget) {
  std::vector<page_copy> reads;
  std::map<address, std::uint64_t> ahead;
  for (transfer& each : transfers_) {
    std::uint64_t& buffered = ahead[each.peer] += each.read - each.sent;
    if (!each.accepted || each.read >= total(each) || buffered > budget / 2)
      continue;
    const std::uint64_t pages = std::max<std::uint64_t>(
        std::min(total(each) - each.read, budget - buffered) / page_bytes_, 1);
    reads.push_back({pages_at(each, each.read, pages)});
    reading_.push_back(each.key);
    each.read += pages * page_bytes_;
    buffered += pages * page_bytes_;
  }
  return reads;
}

void kv_sender::finish_reads(std::vector<std::string> read) {
  const std::vector<sequence_key> keys = std::exchange(reading_, {});
  for (std::size_t i = 0; i < read.size(); ++i)
    if (transfer* found = find(keys.at(i)))
      found->slabs.push_back(std::move(read[i]));
}

void kv_sender::send(std::map<address, instance_traffic>& mail, instant now) {
  std::map<address, std::uint64_t> under_way;
  for (const transfer& each : transfers_)
    under_way[each.peer] += each.sent - each.acknowledged;
  for (transfer& each : transfers_) {
    if (each.wake <= now) {
      each.wake = instant::max();
      mail[each.peer].chunks.push_back({each.key});
    }
    for (std::uint64_t& open = under_way[each.peer]; !each.slabs.empty() && open < window;) {
      std::string bytes = each.slabs.front().substr(each.slab_sent, bulk_piece_bytes);
      const std::uint64_t offset = std::exchange(each.sent, each.sent + bytes.size());
      open += bytes.size();
      each.slab_sent += bytes.size();
      if (each.slab_sent == each.slabs.front().size()) {
        each.slabs.pop_front();
        each.slab_sent = 0;
      }
      mail[each.peer].chunks.push_back({each.key, offset, std::move(bytes)});
    }
  }
}

void kv_receiver::begin(transfer_plan plan, std::size_t cached, instant now) {
  const std::uint64_t skipped = cached * page_bytes_;
  transfer& begun = transfers_.emplace_back(transfer{std::move(plan), {now, skipped, skipped}});
  begun.complete = page_bytes_ > 0 && skipped == total(begun);
  begun.expiry = now + simulated_time(begun) + transfer_timeout;
}

void kv_receiver::take(address from, const kv_chunk& chunk, instant now) {
  transfer* found = find(chunk.key);
  if (found == nullptr || found->peer != from || chunk.offset != found->received ||
      chunk.bytes.size() > total(*found) - found->received)
    return;
  found->received += chunk.bytes.size();
  if (found->unwritten.empty()) // Growing would copy the bytes again.
    found->unwritten.reserve(std::min(page_bytes_ + kv_sender::window, total(*found)));
  found->unwritten += chunk.bytes;
  found->complete = found->received == total(*found);
  if (found->complete)
    found->acknowledged.reset();
  note_progress(from, now);
}

bool kv_receiver::has_all(const sequence_key& key) {
  const transfer* found = find(key);
  return found != nullptr && found->complete;
}

std::vector<page_copy> kv_receiver::plan_writes() {
  std::vector<page_copy> writes;
  for (transfer& each : transfers_) {
    if (page_bytes_ == 0 || each.unwritten.size() < page_bytes_)
      continue;
    const std::uint64_t pages = each.unwritten.size() / page_bytes_;
    page_copy& write =
        writes.emplace_back(pages_at(each, each.received - each.unwritten.size(), pages));
    write.bytes = std::exchange(each.unwritten, each.unwritten.substr(pages * page_bytes_));
    write.bytes.resize(pages * page_bytes_);
  }
  writing_ = !writes.empty();
  return writes;
}

void kv_receiver::send(std::map<address, instance_traffic>& mail) {
  std::uint64_t unwritten = 0;
  for (transfer& each : transfers_) {
    unwritten += each.unwritten.size();
    if (!each.acknowledged || (each.acknowledged != each.received && unwritten <= max_unwritten)) {
      each.acknowledged = each.received;
      mail[each.peer].receipts.push_back({each.key, each.received, each.complete});
    }
  }
}

std::vector<kv_receiver::arrival> kv_receiver::take_arrivals(instant now) {
  std::vector<arrival> arrived;
  transfers_.remove_if([&](const transfer& each) {
    const bool whole = !writing_ && each.complete && each.unwritten.empty();
    if (whole)
      arrived.push_back({each.key, each.received - each.skipped, now - each.start});
    return whole;
  });
  return arrived;
}

} // namespace troupe
