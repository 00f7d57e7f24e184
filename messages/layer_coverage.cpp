#include "messages/layer_coverage.hpp"

#include <algorithm>

namespace troupe {

std::vector<layer_range> missing_layers(std::vector<layer_range> held, std::uint32_t layers) {
  std::ranges::sort(held);
  std::vector<layer_range> missing;
  std::uint32_t covered = 0;
  for (const layer_range span : held) {
    if (covered < span.begin && span.begin < layers)
      missing.push_back({covered, span.begin});
    if (span.begin < layers)
      covered = std::max(covered, span.end);
  }
  if (covered < layers)
    missing.push_back({covered, layers});
  return missing;
}

std::vector<layer_range> missing_layers(std::span<const instance_record> records,
                                        std::string_view service, std::string_view fingerprint) {
  std::vector<layer_range> held;
  std::uint32_t layers = 0;
  for (const instance_record& record : records) {
    if (!record.is<generator_details>() || record.id.service != service ||
        record.fingerprint != fingerprint)
      continue;
    layers = record.generator().model_layers;
    if (record.serves_layers())
      held.push_back(record.layers);
  }
  return missing_layers(std::move(held), layers);
}

std::string describe_missing(const std::vector<layer_range>& missing) {
  std::string text;
  for (const layer_range& range : missing) {
    text += text.empty()                ? "No instance serves layers "
            : &range == &missing.back() ? " and "
                                        : ", ";
    text += std::to_string(range.begin) + ":" + std::to_string(range.end);
  }
  return text.empty() ? text : text + ".";
}

} // namespace troupe
