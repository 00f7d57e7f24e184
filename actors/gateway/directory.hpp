#pragma once

#include "messages/node_state.hpp"

#include <boost/json/object.hpp>

#include <ctime>

namespace troupe {

/// What a front door knows of the models and their instances, and the pages that show it.
class directory {
public:
  struct model {
    std::shared_ptr<const model_card> card;
    std::uint32_t context = 0;
  };

  void set_node(node_state state) { node_ = std::move(state); }
  void set_records(std::vector<instance_record> records);
  void set_bans(const std::string& service, std::vector<address> instances);

  /// Throws `api_error`: 404 for an unknown name, 503 for one that cannot be served now.
  [[nodiscard]] model find(std::string_view name) const;

  /// Empty once every model has loaded and has an instance.
  [[nodiscard]] std::string why_not_ready() const;

  [[nodiscard]] boost::json::object model_list() const;
  [[nodiscard]] boost::json::object model_entry(std::string_view name) const;
  [[nodiscard]] boost::json::object status() const;

private:
  [[nodiscard]] const service_state& state_of(std::string_view name) const;

  node_state node_;
  std::vector<instance_record> records_;
  std::map<std::string, std::vector<address>> bans_;
  /// The longest among a service's instances. It outlasts them, so that requests can wait out a
  /// restart.
  std::map<std::string, std::uint32_t, std::less<>> contexts_;
  std::time_t created_ = std::time(nullptr);
};

} // namespace troupe
