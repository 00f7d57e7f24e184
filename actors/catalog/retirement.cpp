#include "actors/catalog/retirement.hpp"

#include "messages/service_records.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

namespace troupe {
namespace {

/// `vacant` has each name with the time when it went.
void forget_oldest(std::vector<std::pair<instant, std::string>> vacant, service_changes& changes) {
  if (vacant.size() <= retirement::most_vacant)
    return;
  std::ranges::sort(vacant);
  vacant.resize(vacant.size() - retirement::most_vacant);
  spdlog::warn("over {} models are missing; forgetting the {} that went first",
               retirement::most_vacant, vacant.size());
  for (auto& [since, name] : vacant)
    changes.forget.push_back(std::move(name));
}

} // namespace

/// The upstream engines whose lists of models are known now.
class retirement::engine_census {
public:
  explicit engine_census(const view& seen) {
    for (const node_outlook& outlook : seen.outlooks)
      if (outlook.unlisted_engines == 0)
        nodes_.insert(outlook.node);
    for (const instance_record& record : seen.records)
      if (record.is<upstream_details>() && record.state == instance_state::online)
        places_.emplace(record.node_name, record.device);
  }

  /// An engine's node may have restarted, and is then known by its name.
  [[nodiscard]] bool has(const engine& known) const {
    return nodes_.contains(known.node) || places_.contains({known.node_name, known.url});
  }

private:
  std::set<std::uint64_t> nodes_;
  std::set<std::pair<std::string_view, std::string_view>> places_;
};

std::vector<std::string> retirement::review(const node_state& node, const view& seen, instant now,
                                            service_changes& changes) {
  std::vector<std::string> surveys;
  std::vector<std::pair<instant, std::string>> vacant;
  std::optional<engine_census> census;
  std::map<std::string, absence> earlier = std::exchange(absences_, {});
  for (const auto& [name, state] : node.services) {
    if (state.own || !records_of(seen.records, name).empty())
      continue;
    absences_.insert(earlier.extract(name));
    const auto [place, is_new] = absences_.try_emplace(name, absence{now});
    absence& absent = place->second;
    if (is_new && state.kind == service_kind::upstream)
      for (const instance_record& record : records_of(seen.earlier, name))
        absent.engines.push_back({record.instance.node, record.node_name, record.device});

    if (!absent.engines.empty() && !census)
      census.emplace(seen);
    const auto is_known = [&census](const engine& each) { return census->has(each); };
    if (absent.engines.empty() || !std::ranges::all_of(absent.engines, is_known))
      absent.delisted_since.reset();
    else if (!absent.delisted_since)
      absent.delisted_since = now;

    if (now < absent.since + closing_time)
      continue;
    if (state.phase == service_phase::open)
      changes.close.push_back(name);
    else if (state.phase == service_phase::closed)
      surveys.push_back(name);
    else if (absent.delisted_since && now >= *absent.delisted_since + delisting_time)
      changes.forget.push_back(name);
    else
      vacant.emplace_back(absent.since, name);
  }
  forget_oldest(std::move(vacant), changes);
  return surveys;
}

void retirement::note_totals(const std::string& service, service_totals totals,
                             service_changes& changes) const {
  if (totals.open_requests == 0 && absences_.contains(service))
    changes.vacate[service] = std::move(totals);
}

} // namespace troupe
