#pragma once

#include "messages/traffic.hpp"

/// These cut the packet of one lease into packets that mean the same in turn, so that the receiver
/// can begin on the first while the rest travel.
namespace troupe {

/// Work is begun whole, so this cuts nothing.
std::vector<orders> cut_for_wire(orders packet);
std::vector<step_report> cut_for_wire(step_report packet);
std::vector<instance_traffic> cut_for_wire(instance_traffic packet);

} // namespace troupe
