#pragma once

#include "config/configuration.hpp"
#include "messages/interfaces.hpp"

/// OpenAI-compatible servers as instances.
namespace troupe {

/// Throws std::runtime_error for a bad URL, or an api_key_env that is not set.
void check_upstream(const upstream_settings& settings);

/// Relays to one engine. Its records have the uid {served name, {coordinate}}.
upstream_actor spawn_upstream(caf::actor_system& system, upstream_settings settings, address self,
                              std::uint32_t coordinate);

} // namespace troupe
