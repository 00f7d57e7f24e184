#include "actors/catalog/catalog_policy.hpp"

#include "actors/link/frames.hpp"
#include "messages/model_conflicts.hpp"
#include "text/model_card.hpp"

#include <spdlog/spdlog.h>

#include <set>

namespace troupe {
/// An instance of the model to change to, for each name that needs a change.
std::map<std::string, const instance_record*> catalog_policy::choose_models() const {
  std::map<std::string, const instance_record*> changes;
  std::set<std::string> settled;
  for (const instance_record& record : records_) {
    const std::string& name = record.id.service;
    const auto known = node_.services.find(name);
    if (known != node_.services.end() &&
        (known->second.own || (known->second.phase == service_phase::open &&
                               known->second.fingerprint == record.fingerprint))) {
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

void catalog_policy::review(std::vector<instance_record> records, instant now,
                            std::span<const node_outlook> outlooks) {
  decisions_.surveys =
      retirement_.review(node_, {records_, records, outlooks}, now, decisions_.changes);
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
    if (!has_card(chosen->kind())) {
      decisions_.changes.adopt.push_back({service, nullptr, settings_, chosen->kind()});
      continue;
    }
    const std::string& fingerprint = chosen->fingerprint;
    wanted.insert(downloads_.extract(fingerprint));
    auto card = find_card(fingerprint);
    if (!card)
      card = fetch(fingerprint, wanted[fingerprint], now);
    if (card)
      decisions_.changes.adopt.push_back({service, card, settings_, chosen->kind()});
  }
  for (const auto& [fingerprint, unwanted] : std::exchange(downloads_, std::move(wanted)))
    if (!unwanted.card && !unwanted.broken)
      decisions_.requests.push_back({node_.incarnation, unwanted.source, fingerprint, true});
}

std::shared_ptr<const model_card> catalog_policy::find_card(const std::string& fingerprint) const {
  for (const auto& [service, state] : node_.services)
    if (state.card && state.fingerprint == fingerprint)
      return state.card;
  return nullptr;
}

std::shared_ptr<const model_card> catalog_policy::fetch(const std::string& fingerprint,
                                                        download& state, instant now) {
  if (state.card || state.broken)
    return state.card;
  std::vector<std::uint64_t> sources;
  for (const instance_record& record : records_)
    if (record.fingerprint == fingerprint)
      sources.push_back(record.instance.node);
  if (std::ranges::count(sources, state.source) == 0)
    state = {sources[node_.incarnation % sources.size()]};
  if (now >= state.next_request) {
    state.next_request = now + request_period;
    decisions_.requests.push_back({node_.incarnation, state.source, fingerprint});
  }
  return nullptr;
}

void catalog_policy::collect(const card_reply& reply, instant now) {
  const auto found = downloads_.find(reply.fingerprint);
  if (found == downloads_.end() || found->second.card)
    return;
  download& state = found->second;
  try {
    state.card = std::make_shared<const model_card>(decode_card(reply.bytes));
  } catch (const std::exception& error) {
    spdlog::error("cannot use the tokenizer of model {:.12}: {}", reply.fingerprint, error.what());
    state.broken = true;
  }
  // A repeated request may have crossed the reply.
  decisions_.requests.push_back({node_.incarnation, state.source, reply.fingerprint, true});
  review(now);
}

std::optional<card_reply> catalog_policy::answer(const card_request& request) const {
  const auto card = find_card(request.fingerprint);
  if (!card)
    return std::nullopt;
  return card_reply{request.to, request.from, request.fingerprint, encode_card(*card)};
}

} // namespace troupe
