#pragma once

#include "base/units.hpp"
#include "messages/inspect.hpp"

#include <map>
#include <memory>
#include <optional>

/// Which nodes reach each other, and how well.
namespace troupe {

/// What a node has measured of its link to one peer. A figure is 0 until it is measured.
struct link_quality {
  std::uint64_t peer = 0;
  std::uint64_t round_trip_ns = 0;
  /// The bandwidth towards the peer.
  std::uint64_t bytes_per_s = 0;

  bool operator==(const link_quality&) const = default;
};
TROUPE_INSPECT(link_quality, peer, round_trip_ns, bytes_per_s)

/// A node's links, which it tells every peer of whenever they change.
struct link_report {
  /// One for each node that it is connected to, in rising order of `peer`.
  std::vector<link_quality> links;
  /// Whether it has a span or a role, and so may send activations or KV pages.
  bool sends_bulk = false;

  bool operator==(const link_report&) const = default;
};
TROUPE_INSPECT(link_report, links, sends_bulk)

/// The reports of a node and of its peers. It is cheap to copy.
class link_table {
public:
  using reports = std::map<std::uint64_t, std::shared_ptr<const link_report>>;

  link_table() = default;
  explicit link_table(reports by_node)
      : by_node_(std::make_shared<const reports>(std::move(by_node))) {}

  /// Whether either node has reported its links without the other. That is also so for a moment
  /// while one of them joins or leaves.
  [[nodiscard]] bool is_cut(std::uint64_t one, std::uint64_t other) const;
  /// Whether `from` reports a link to `to`; unset until it has reported any.
  [[nodiscard]] std::optional<bool> reaches(std::uint64_t from, std::uint64_t to) const;
  /// The nodes that `node` reports a link to.
  [[nodiscard]] std::vector<std::uint64_t> peers_of(std::uint64_t node) const;
  /// The shorter of what the two have measured.
  [[nodiscard]] std::optional<duration> round_trip(std::uint64_t one, std::uint64_t other) const;
  [[nodiscard]] std::optional<double> bytes_per_s(std::uint64_t from, std::uint64_t to) const;

  /// Tables are equal if one is a copy of the other.
  bool operator==(const link_table&) const = default;

private:
  [[nodiscard]] const link_report* report_of(std::uint64_t node) const;

  std::shared_ptr<const reports> by_node_;
};

} // namespace troupe
