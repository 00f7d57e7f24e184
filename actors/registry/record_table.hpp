#pragma once

#include "base/units.hpp"
#include "messages/records.hpp"

#include <map>

namespace troupe {

/// Records that expire unless they are declared again. Nodes that declare one uid do not overwrite
/// each other.
class record_table {
public:
  /// False if its node has already declared that uid with a later version. Throws
  /// std::invalid_argument for a uid with no name or no coordinates.
  bool declare(const instance_record& record, duration lifetime, instant now);

  /// Removes the record unless its node has since declared a later one under that uid.
  void withdraw(const instance_record& record);

  /// The live records whose uid starts with `prefix`, in order of uid. An empty name lists all.
  std::vector<instance_record> list(const uid& prefix, instant now);

private:
  struct entry {
    instance_record record;
    instant expiry;
  };

  std::map<std::pair<uid, std::uint64_t>, entry> entries_;
};

} // namespace troupe
