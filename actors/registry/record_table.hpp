#pragma once

#include "base/units.hpp"
#include "messages/records.hpp"

#include <map>

namespace troupe {

/// Records that expire unless they are declared again. Nodes that declare one uid do not overwrite
/// each other.
class record_table {
public:
  enum class outcome : std::uint8_t {
    /// Its node has already declared that uid with a later version.
    stale,
    renewed,
    changed,
  };

  /// Throws std::invalid_argument for a uid with no name or no coordinates, as `look_up` does.
  outcome declare(const instance_record& record, duration lifetime, instant now);

  /// Gives a node's live records a new version and lifetime, if they match the renewal's checksum.
  bool renew(const record_renewal& renewal, duration lifetime, instant now);

  /// Removes the record unless its node has since declared a later one under that uid.
  void withdraw(const instance_record& record);

  /// The records of exactly that uid, one for each node, that will live for `at_least`.
  [[nodiscard]] std::vector<instance_record> look_up(const uid& id, duration at_least,
                                                     instant now) const;

  /// The live records whose uid starts with `prefix`, in order of uid. An empty name lists all.
  std::vector<instance_record> list(const uid& prefix, instant now);

  /// `list` does this too. Until then, `holds` and the others below include what has expired.
  void expire(instant now);
  void forget(std::uint64_t node);

  [[nodiscard]] bool holds(const uid& id, std::uint64_t node) const {
    return entries_.contains({id, node});
  }
  [[nodiscard]] std::size_t count_of(std::uint64_t node) const;
  [[nodiscard]] std::map<instant, std::vector<instance_record>> by_expiry(std::uint64_t node) const;

private:
  struct entry {
    instance_record record;
    instant expiry;
  };

  using entry_map = std::map<std::pair<uid, std::uint64_t>, entry>;

  entry_map::iterator erase(entry_map::iterator place);

  entry_map entries_;
  /// The number of records from each node.
  std::map<std::uint64_t, std::size_t> counts_;
};

} // namespace troupe
