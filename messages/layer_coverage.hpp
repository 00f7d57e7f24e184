#pragma once

#include "messages/records.hpp"

#include <span>
#include <string_view>

namespace troupe {

/// The ranges of `layers` layers that none of `held` has.
std::vector<layer_range> missing_layers(std::vector<layer_range> held, std::uint32_t layers);

/// The layers of a model that no online generator among `records` serves. Empty too if none of
/// them is of that model.
std::vector<layer_range> missing_layers(std::span<const instance_record> records,
                                        std::string_view service, std::string_view fingerprint);

/// A sentence such as "No instance serves layers 0:4 and 10:20."; empty for no ranges.
std::string describe_missing(const std::vector<layer_range>& missing);

} // namespace troupe
