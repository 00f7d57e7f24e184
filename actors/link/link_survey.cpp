#include "actors/link/link_survey.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kept_round_trips = 4;
constexpr duration echo_period = 5s;
constexpr duration report_period = 500ms;
/// A probe takes a link for about 0.2 s, and Wi-Fi has one channel for all links, so they are rare.
constexpr duration probe_period = 5s;
/// For how long a bandwidth is trusted, between two nodes that send bulk data and between others.
constexpr duration bulk_figure_lifetime = 1min;
constexpr duration other_figure_lifetime = 10min;

bool differs(std::uint64_t figure, std::uint64_t reported, std::uint64_t noise) {
  return reported == 0 ||
         std::max(figure, reported) - std::min(figure, reported) > reported / 4 + noise;
}

} // namespace

void link_survey::set_sends_bulk(bool sends) {
  if (std::exchange(sends_bulk_, sends) != sends)
    report_at_ = instant::min();
}

void link_survey::add_peer(std::uint64_t peer, instant now) {
  if (links_.empty()) // A node that is joining has better things to do.
    next_probe_ = now + probe_period;
  links_[peer] = {.reported = {peer}, .next_echo = now};
  report_at_ = instant::min();
}

void link_survey::remove_peer(std::uint64_t peer) {
  links_.erase(peer);
  reports_.erase(peer);
  report_at_ = instant::min();
}

void link_survey::take_report(std::uint64_t peer, link_report report) {
  reports_[peer] = std::make_shared<const link_report>(std::move(report));
  has_news_ = true;
}

duration link_survey::note_round_trip(std::uint64_t peer, duration time, bool loaded) {
  link& own = links_.at(peer);
  std::vector<duration>& times = own.round_trips;
  if (!loaded || times.empty() || time < std::ranges::min(times))
    times.push_back(std::max<duration>(time, 0s));
  if (times.size() > kept_round_trips)
    times.erase(times.begin());
  const duration least = std::ranges::min(times);
  if (const auto figure = static_cast<std::uint64_t>(std::max(least, duration(1)).count());
      differs(figure, own.reported.round_trip_ns, duration(300us).count())) {
    own.reported.round_trip_ns = figure;
    report_at_ = std::min(report_at_, last_report_ + report_period);
  }
  return least;
}

void link_survey::note_bandwidth(std::uint64_t peer, double bytes_per_s, instant now) {
  link& own = links_.at(peer);
  own.measured = now;
  if (const auto figure = static_cast<std::uint64_t>(std::ceil(bytes_per_s));
      differs(figure, own.reported.bytes_per_s, 0)) {
    own.reported.bytes_per_s = figure;
    report_at_ = std::min(report_at_, last_report_ + report_period);
  }
}

/// Chooses the link whose figure is most overdue. Routes need the first figure between two nodes
/// that send bulk data, so that one does not wait for its turn.
std::optional<std::uint64_t> link_survey::choose_probe(instant now) {
  std::optional<std::pair<instant, std::uint64_t>> chosen;
  for (const auto& [peer, own] : links_) {
    const auto report = reports_.find(peer);
    const bool carries_bulk = sends_bulk_ && report != reports_.end() && report->second->sends_bulk;
    // Nodes that probe one peer at the same moment each measure only a share of its link.
    const duration stagger = static_cast<int>(node_ % 10'000) * 1ms;
    const duration lifetime =
        (carries_bulk ? bulk_figure_lifetime : other_figure_lifetime) - stagger;
    const bool is_urgent = carries_bulk && !own.measured;
    const std::pair due(is_urgent      ? instant::min()
                        : own.measured ? *own.measured + lifetime
                                       : now,
                        peer);
    if (!own.round_trips.empty() && due.first <= now && (is_urgent || now >= next_probe_))
      chosen = std::min(chosen.value_or(due), due);
  }
  if (!chosen)
    return std::nullopt;
  next_probe_ = now + probe_period;
  links_.at(chosen->second).measured = now;
  return chosen->second;
}

survey_decisions link_survey::review(instant now) {
  survey_decisions decided{.probe = choose_probe(now)};
  for (auto& [peer, own] : links_)
    if (now >= own.next_echo) {
      own.next_echo = now + (own.round_trips.size() < kept_round_trips ? 200ms : echo_period);
      decided.echoes.push_back(peer);
    }
  if (now >= report_at_) {
    link_report& report = decided.report.emplace(link_report{.sends_bulk = sends_bulk_});
    for (const auto& [peer, own] : links_)
      report.links.push_back(own.reported);
    take_report(node_, report);
    last_report_ = now;
    report_at_ = instant::max();
  }
  if (std::exchange(has_news_, false))
    decided.table.emplace(reports_);
  return decided;
}

} // namespace troupe
