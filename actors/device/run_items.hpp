#pragma once

#include "messages/engine.hpp"

namespace troupe {

/// One result for each item. A batch that throws, or gives the wrong number of results, is run
/// again in halves, so that only the items at fault fail. A `device_error` passes through.
step_result run_items(engine& batcher, std::vector<batch_item> items);

} // namespace troupe
