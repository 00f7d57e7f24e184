#pragma once

#include "actors/link/link.hpp"
#include "simulator/scenario.hpp"

namespace troupe {

class virtual_world;

/// Connections between the nodes of a virtual world. Each direction of each has the link's delay
/// and bandwidth to itself.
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

  /// Cuts a node off from `other`, or else from all, until as many calls of `heal`. As over TCP,
  /// what a cut holds up arrives once it heals.
  void cut_off(const std::string& endpoint, const std::string& other = {});
  void heal(const std::string& endpoint, const std::string& other = {});

  /// That node has no use for others' records and links, so from now on they reach it as mere signs
  /// of life. Otherwise each of N nodes goes through N records for each of N announcements.
  void spare_records(const std::string& endpoint);

  /// Closes its connections without a last word, as the death of a process does.
  void unplug(const std::string& endpoint);

  struct fabric;

private:
  std::shared_ptr<fabric> fabric_;
};

} // namespace troupe
