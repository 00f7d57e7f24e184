#pragma once

#include "messages/traffic.hpp"

#include <functional>

/// These cut the packet of one lease into packets that mean the same in turn, so that the receiver
/// can begin on the first while the rest travel. Each is given to `take` as soon as it is made, so
/// that they are never all in memory.
namespace troupe {

/// Work is begun whole, so this cuts nothing.
void cut_for_wire(orders packet, const std::function<void(orders)>& take);
void cut_for_wire(step_report packet, const std::function<void(step_report)>& take);
void cut_for_wire(instance_traffic packet, const std::function<void(instance_traffic)>& take);

} // namespace troupe
