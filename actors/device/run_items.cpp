#include "actors/device/run_items.hpp"

#include "base/errors.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe {

step_result run_items(engine& batcher, std::vector<batch_item> items) {
  step work{std::move(items)};
  item_result failed;
  try {
    step_result made = batcher.run(work);
    if (made.items.size() == work.items().size()) {
      for (item_result& result : made.items)
        if (result.bytes.size() > max_item_bytes)
          result = {.failure =
                        fmt::format("The output is larger than {}.", format_size(max_item_bytes))};
      return made;
    }
    failed.failure =
        fmt::format("The batch function gave {} outputs for 1 input.", made.items.size());
  } catch (const device_error&) {
    throw;
  } catch (const invalid_input& error) {
    failed = {.failure = error.what(), .invalid = true};
  } catch (const std::exception& error) {
    failed.failure = error.what();
  } catch (...) { // NOLINT(bugprone-empty-catch): it gets the words below.
  }
  if (work.items().size() == 1) {
    if (failed.failure.empty())
      failed.failure = "The batch function threw an exception with no message.";
    return {.items = {std::move(failed)}};
  }
  const auto first = std::make_move_iterator(std::get<item_batch>(work.work).begin());
  const auto middle = first + std::ssize(work.items()) / 2;
  step_result made = run_items(batcher, {first, middle});
  step_result rest = run_items(batcher, {middle, first + std::ssize(work.items())});
  std::ranges::move(rest.items, std::back_inserter(made.items));
  made.time += rest.time;
  return made;
}

} // namespace troupe
