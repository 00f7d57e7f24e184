#pragma once

#include "base/json_fields.hpp"
#include "base/token.hpp"

#include <boost/unordered/unordered_flat_map.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace troupe::tokenizing {

/// The spellings of a model's tokens, with their ids.
class vocabulary {
public:
  using map = boost::unordered_flat_map<std::string_view, token_id, std::hash<std::string_view>>;

  explicit vocabulary(const json_fields& vocab);
  vocabulary(const vocabulary&) = delete;
  vocabulary& operator=(const vocabulary&) = delete;

  [[nodiscard]] std::optional<token_id> find(std::string_view spelling) const {
    const auto entry = ids_.find(spelling);
    return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
  }

  [[nodiscard]] const map& entries() const { return ids_; }

private:
  std::string spellings_; ///< Holds the keys of `ids_`.
  map ids_;
};

} // namespace troupe::tokenizing
