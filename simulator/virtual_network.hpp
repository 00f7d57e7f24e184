#pragma once

#include "actors/link/link.hpp"
#include "simulator/line_load.hpp"

namespace troupe {

class virtual_world;

/// Connections between the nodes of a virtual world. Each direction between two nodes is one line,
/// on which the frames of all their connections queue in the order in which they were sent.
class virtual_network {
public:
  /// `world` must outlive it.
  explicit virtual_network(virtual_world& world, const scenario_link& link = {});
  virtual_network(const virtual_network&) = delete;
  virtual_network& operator=(const virtual_network&) = delete;
  ~virtual_network();

  /// Makes the cluster plan of a node that listens at `endpoint`.
  [[nodiscard]] cluster_plan join(const std::string& endpoint,
                                  std::vector<std::string> seeds = {}) const;

  /// Gives both directions between two nodes a delay and a bandwidth of their own.
  void shape(const std::string& one, const std::string& other, const scenario_link& limits);

  /// From now on, one frame in `odds` loses a segment. That holds up its connection, and no other,
  /// for a round trip and `retransmission_timeout`.
  void lose_segments(std::uint32_t odds, std::uint64_t seed);

  /// Cuts a node off from `other`, or else from all, until as many calls of `heal`. As over TCP,
  /// what a cut holds up arrives once it heals.
  void cut_off(const std::string& endpoint, const std::string& other = {});
  void heal(const std::string& endpoint, const std::string& other = {});

  /// That node has no use for others' records, nor with `links_too` for their reports of links, so
  /// from now on those reach it as mere signs of life. Otherwise each of N nodes goes through N
  /// records for each of N announcements.
  void spare(const std::string& endpoint, bool links_too);

  /// Closes its connections without a last word, as the death of a process does.
  void unplug(const std::string& endpoint);

  [[nodiscard]] std::vector<line_load> lines() const;
  /// How often a node has closed a connection to another, or has died with one.
  [[nodiscard]] std::uint64_t hang_ups() const;

  struct fabric;

private:
  std::shared_ptr<fabric> fabric_;
};

} // namespace troupe
