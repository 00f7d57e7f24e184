#pragma once

#include "messages/traffic.hpp"

/// One event's packet can hold a great deal. These cut it into packets that mean the same in turn,
/// so that no frame passes its limit or keeps a connection silent for long.
namespace troupe {

std::vector<orders> cut_for_wire(orders packet);
std::vector<step_report> cut_for_wire(step_report packet);
std::vector<instance_traffic> cut_for_wire(instance_traffic packet);

} // namespace troupe
