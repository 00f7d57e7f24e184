#include "actors/node/service_roster.hpp"

#include "text/model_card.hpp"

#include <utility>

namespace troupe {

adoption take_up(node_state& node, const service_plan& service) {
  const std::string fingerprint =
      has_card(service.kind) ? service.card->fingerprint : fingerprint_of(service.kind);
  service_state& state = node.services[service.name];
  const service_phase was = std::exchange(state.phase, service_phase::open);
  if (std::exchange(state.fingerprint, fingerprint) == fingerprint && was != service_phase::vacant)
    return was == service_phase::closed ? adoption::reopened : adoption::unchanged;
  state.kind = service.kind;
  state.card = service.card;
  state.item_cost = service.item_cost;
  state.last_totals = nullptr;
  return adoption::needs_actors;
}

std::vector<std::string> let_go(node_state& node, const service_changes& changes) {
  const auto find = [&node](const std::string& name, service_phase phase) -> service_state* {
    const auto found = node.services.find(name);
    return found != node.services.end() && !found->second.own && found->second.phase == phase
               ? &found->second
               : nullptr;
  };
  for (const std::string& name : changes.forget)
    if (find(name, service_phase::vacant) != nullptr)
      node.services.erase(name);
  std::vector<std::string> vacated;
  for (const auto& [name, totals] : changes.vacate)
    if (service_state* state = find(name, service_phase::closed)) {
      state->phase = service_phase::vacant;
      state->card = nullptr;
      state->last_totals = std::make_shared<const service_totals>(totals);
      vacated.push_back(name);
    }
  for (const std::string& name : changes.close)
    if (service_state* state = find(name, service_phase::open))
      state->phase = service_phase::closed;
  return vacated;
}

} // namespace troupe
