#pragma once

#include "include/troupe/service.hpp"
#include "messages/deployment.hpp"

/// Users' services, as engines on a node's devices.
namespace troupe {

using user_service = v1::detail::service_definition;

/// A fallback travels in every announcement of its service.
inline constexpr std::size_t max_fallback_bytes = 16 << 10;

/// Throws std::runtime_error for a service that cannot work, or whose name is taken.
void check_functions(const std::vector<user_service>& functions, const configuration& config);

/// Puts each on its devices, beside any models. `admission` has the node's defaults.
void deploy_functions(const std::vector<user_service>& functions,
                      const admission_settings& admission, deployment& planned);

/// Whether this thread is a node's own, running a user's factory, batch function or cost.
bool in_user_function();

} // namespace troupe
