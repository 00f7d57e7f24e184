#pragma once

#include "messages/node_state.hpp"

namespace troupe {

/// The fingerprint that a node should change to, for each name that it does not load itself. It
/// keeps the one in use while any instance has it, and otherwise takes the lowest that is online.
std::map<std::string, std::string> choose_models(const std::vector<instance_record>& records,
                                                 const node_state& node);

} // namespace troupe
