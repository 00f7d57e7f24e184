#pragma once

#include "messages/node_state.hpp"

namespace troupe {

/// A sentence for each node that has another model under a name that `node` serves.
std::vector<std::string> describe_conflicts(const std::vector<instance_record>& records,
                                            const node_state& node);

} // namespace troupe
