#include "actors/catalog/catalog_policy.hpp"

#include "actors/link/frames.hpp"
#include "messages/model_conflicts.hpp"
#include "text/model_card.hpp"

#include <spdlog/spdlog.h>

#include <set>

namespace troupe {
namespace {

constexpr std::size_t max_card_bytes = 256 << 20;

} // namespace

/// An instance of the model to change to, for each name that needs a change.
std::map<std::string, const instance_record*> catalog_policy::choose_models() const {
  std::map<std::string, const instance_record*> changes;
  std::set<std::string> settled;
  for (const instance_record& record : records_) {
    const std::string& name = record.id.service;
    const auto known = node_.services.find(name);
    if (known != node_.services.end() &&
        (known->second.own || known->second.fingerprint == record.fingerprint)) {
      settled.insert(name);
    } else if (record.state == instance_state::online) {
      const instance_record*& lowest = changes[name];
      if (lowest == nullptr || record.fingerprint < lowest->fingerprint)
        lowest = &record;
    }
  }
  for (const std::string& name : settled)
    changes.erase(name);
  return changes;
}

void catalog_policy::review(std::vector<instance_record> records, instant now) {
  records_ = std::move(records);
  review(now);
  std::vector<std::string> conflicts = describe_conflicts(records_, node_);
  for (const std::string& conflict : conflicts)
    if (!std::ranges::binary_search(conflicts_, conflict))
      spdlog::warn("{}", conflict);
  conflicts_ = std::move(conflicts);
}

void catalog_policy::review(instant now) {
  std::map<std::string, download> wanted;
  for (const auto& [service, chosen] : choose_models()) {
    const std::string& fingerprint = chosen->fingerprint;
    wanted.insert(downloads_.extract(fingerprint));
    auto card = find_card(fingerprint);
    if (!card && has_card(chosen->kind()))
      card = fetch(fingerprint, wanted[fingerprint], now);
    if (card || !has_card(chosen->kind()))
      decisions_.services.push_back({service, card, settings_, chosen->kind()});
  }
  downloads_ = std::move(wanted);
}

std::shared_ptr<const model_card> catalog_policy::find_card(const std::string& fingerprint) const {
  for (const auto& [service, state] : node_.services)
    if (state.fingerprint == fingerprint)
      return state.card;
  return nullptr;
}

std::shared_ptr<const model_card> catalog_policy::fetch(const std::string& fingerprint,
                                                        download& state, instant now) {
  if (state.card || state.broken || now < state.give_up)
    return state.card;
  std::vector<std::uint64_t> sources;
  for (const instance_record& record : records_)
    if (record.fingerprint == fingerprint)
      sources.push_back(record.instance.node);
  state.source = sources[state.tries++ % sources.size()];
  state.bytes.clear();
  ask(fingerprint, state, now);
  return nullptr;
}

void catalog_policy::ask(const std::string& fingerprint, download& state, instant now) {
  state.give_up = now + chunk_timeout;
  decisions_.requests.push_back({node_.incarnation, state.source, fingerprint, state.bytes.size()});
}

void catalog_policy::collect(const card_chunk& chunk, instant now) {
  const auto found = downloads_.find(chunk.fingerprint);
  if (found == downloads_.end())
    return;
  download& state = found->second;
  if (state.card || chunk.from != state.source || chunk.offset != state.bytes.size())
    return;
  state.bytes += chunk.bytes;
  if (!chunk.last && state.bytes.size() < max_card_bytes) {
    ask(chunk.fingerprint, state, now);
    return;
  }
  try {
    state.card = std::make_shared<const model_card>(decode_card(std::exchange(state.bytes, {})));
  } catch (const std::exception& error) {
    spdlog::error("cannot use the tokenizer of model {:.12}: {}", chunk.fingerprint, error.what());
    state.broken = true;
  }
  review(now);
}

std::optional<card_chunk> catalog_policy::answer(const card_request& request) {
  const auto card = find_card(request.fingerprint);
  if (!card)
    return std::nullopt;
  std::string& bytes = uploads_[request.fingerprint];
  if (bytes.empty())
    bytes = encode_card(*card);
  const std::size_t offset = std::min<std::size_t>(request.offset, bytes.size());
  card_chunk chunk{request.to,
                   request.from,
                   request.fingerprint,
                   offset,
                   bytes.substr(offset, bulk_frame_bytes),
                   offset + bulk_frame_bytes >= bytes.size()};
  if (chunk.last)
    uploads_.erase(request.fingerprint);
  return chunk;
}

} // namespace troupe
