#pragma once

#include "base/web_origin.hpp"
#include "config/configuration.hpp"
#include "net/server/bearer_key.hpp"
#include "net/server/screening.hpp"

#include <set>

namespace troupe {

/// Who may use a node's HTTP port. With an API key, that alone decides. Without one, whoever
/// reaches the port may, but not a foreign web page by way of its visitor's browser.
class access_rules {
public:
  /// `own_names` are the machine's. Throws std::runtime_error for a key that cannot work.
  access_rules(const node_settings& node, const std::vector<std::string>& own_names);

  [[nodiscard]] net::screening screen(const net::request_head& head) const;

private:
  [[nodiscard]] bool allows_host(std::string_view header) const;
  /// The value for Access-Control-Allow-Origin; empty for a foreign page, or for no page.
  [[nodiscard]] std::string allowed_origin(const net::request_head& head) const;

  std::optional<net::bearer_key> key_;
  std::set<std::string, std::less<>> origins_;
  std::set<std::string, std::less<>> hosts_;
};

/// This machine's host name, that name on the local network, and its full name if it has one.
std::vector<std::string> machine_names();

} // namespace troupe
