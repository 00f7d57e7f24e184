#pragma once

#include "messages/links.hpp"

namespace troupe {

/// What is due in a `link_survey`.
struct survey_decisions {
  /// The peers whose round trip is to be measured, and any whose bandwidth is.
  std::vector<std::uint64_t> echoes;
  std::optional<std::uint64_t> probe;
  /// What to tell every peer, and what to tell this node's other actors.
  std::optional<link_report> report;
  std::optional<link_table> table;
};

/// Decides when a node measures its links and when it reports them, and collects its peers'
/// reports. A figure is reported again only once it has clearly changed.
class link_survey {
public:
  explicit link_survey(std::uint64_t node) : node_(node) {}

  void set_sends_bulk(bool sends);
  void add_peer(std::uint64_t peer, instant now);
  void remove_peer(std::uint64_t peer);
  void take_report(std::uint64_t peer, link_report report);

  /// A `loaded` link's round trip includes its queue, so it counts only if it is short. Returns the
  /// link's own.
  duration note_round_trip(std::uint64_t peer, duration time, bool loaded);
  void note_bandwidth(std::uint64_t peer, double bytes_per_s, instant now);

  /// To be called a few times a second, and at once when a peer is lost.
  survey_decisions review(instant now);

private:
  struct link {
    link_quality reported;
    /// The latest few. The least of them is the link's own, and the rest is waiting.
    std::vector<duration> round_trips;
    instant next_echo;
    std::optional<instant> measured;
  };

  [[nodiscard]] std::optional<std::uint64_t> choose_probe(instant now);

  std::uint64_t node_;
  bool sends_bulk_ = false;
  std::map<std::uint64_t, link> links_;
  link_table::reports reports_;
  /// When to report next: at once for a peer that came or went, and soon for a new figure.
  instant report_at_ = instant::max();
  instant last_report_{};
  instant next_probe_{};
  bool has_news_ = false;
};

} // namespace troupe
