#pragma once

#include "base/units.hpp"
#include "messages/node_state.hpp"

#include <map>
#include <set>

namespace troupe {

/// The records of a node's own instances, and which of them the registry has yet to be given.
class own_records {
public:
  /// Up to this many records are sent whole each period, so that a lost one is back in a period.
  /// More are renewed with a checksum, since an upstream engine may list thousands of models.
  static constexpr std::size_t most_repeated = 32;
  /// An upstream engine may take minutes to load a model, and lists nothing until it has.
  static constexpr duration engine_patience = std::chrono::minutes(5);

  struct replacement {
    /// Whether more than a load has changed.
    bool is_urgent = false;
    std::vector<instance_record> withdrawn;
  };

  struct declaration {
    std::vector<instance_record> records;
    record_renewal renewal;
  };

  /// The records' versions will be higher than `version`.
  own_records(std::uint64_t version, instant now) : version_(version), started_(now) {}

  /// Sets all the records of one instance. `has_listed` is as in `announce`.
  replacement replace(address instance, std::vector<instance_record> records, bool has_listed);
  /// Takes the loads of some of an instance's records.
  void update_loads(address instance, std::vector<instance_record> records);

  /// The next declaration is to hold every record, for a registry that may lack some.
  void declare_all_next() { declares_all_ = true; }
  [[nodiscard]] bool declares_all() const { return declares_all_; }
  /// The records that have changed. With `renews`, it also gives all others a new lifetime.
  declaration take_declaration(std::uint64_t node, bool renews);

  [[nodiscard]] node_outlook outlook(const node_state& node, instant now) const;
  /// Every record, and one that is `joining` for each service that is loading and has none. One
  /// with no name stands for the engines that have yet to list their models.
  [[nodiscard]] std::vector<instance_record> listing(const node_state& node) const;

private:
  struct entry {
    instance_record record;
    bool has_changed = true;
  };

  [[nodiscard]] bool has_record(const std::string& service) const;
  [[nodiscard]] std::vector<loading_service> loading(const node_state& node) const;

  std::map<address, std::map<uid, entry>> instances_;
  /// The upstream engines that have listed their models.
  std::set<address> listed_;
  std::uint64_t version_;
  instant started_;
  bool declares_all_ = false;
};

/// Whether two records are the same but for their loads and their versions.
bool differ_in_load_alone(const instance_record& left, const instance_record& right);

} // namespace troupe
