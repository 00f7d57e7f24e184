#pragma once

#include "base/page_groups.hpp"
#include "base/units.hpp"
#include "messages/batches.hpp"
#include "messages/kinds.hpp"
#include "messages/layer_table.hpp"
#include "messages/step_cost.hpp"
#include "messages/tokens.hpp"

#include <memory>
#include <span>
#include <string>

/// What an instance asks of the engine on its device. These never leave the node.
namespace troupe {

/// What an engine can take, once its memory is divided.
struct engine_limits {
  layer_range layers;
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  std::uint32_t pages = 0;
  std::uint32_t page_tokens = 0;
  /// The most sequences and tokens in a step; for a batcher, the most items and their cost.
  std::uint32_t batch_size = 0;
  std::uint32_t batch_tokens = 0;
  /// An engine without pages stores nothing: its pages are only counted, and no prefix is cached.
  bool has_pages = true;
  service_kind kind = service_kind::generator;
  /// The floats in one token's activations.
  std::uint32_t width = 0;
  /// The precision and the page form are announced in its `instance_record`.
  std::string precision;
  std::string page_form;
  std::uint64_t page_bytes = 0;
  /// Without pages, a KV transfer only takes this long for each token.
  double transfer_seconds = 0;
  /// How many neighbouring pages can only be discarded together; 0 if none can be.
  std::uint32_t discard_group = 0;
  page_groups groups;
  /// That of the whole model.
  troupe::layer_table layer_table;
  /// The bytes of a token's activations that a simulated engine leaves out of its `width`.
  std::uint32_t row_padding = 0;

  [[nodiscard]] std::uint32_t row_bytes() const {
    return width * static_cast<std::uint32_t>(sizeof(float)) + row_padding;
  }
};

/// Consecutive tokens of one sequence. It carries all that the engine needs, which therefore keeps
/// nothing of a sequence but its pages.
struct step_entry {
  layer_range layers;
  std::uint32_t position = 0;
  /// The tokens to compute, which are the input if `layers` starts at 0.
  std::vector<token_id> tokens;
  /// The input of any later layer, as a row for each token.
  std::vector<float> activations;
  /// The sequence's pages, up to the last of these tokens.
  std::vector<std::uint32_t> pages;
  /// The windowed layers' pages, block by block from `first_window_block`. They reach from the
  /// first position that one of these tokens sees to the last token.
  std::vector<std::uint32_t> window_pages;
  std::uint32_t first_window_block = 0;
  /// The recurrent state at `position`, which is not read if that is 0, and the pages that get the
  /// state after these tokens. If they differ, the first are left as they were: a snapshot.
  std::vector<std::uint32_t> state_before;
  std::vector<std::uint32_t> state_after;

  /// The known successors of the last rows, to be scored. The very last row is left to `samples`.
  std::vector<token_id> successors;
  /// Whether to draw a successor for the last row.
  bool samples = false;
  std::shared_ptr<const sampling_options> sampling;
  /// Every token so far; null unless the sampling `needs_history`. It grows only between steps.
  std::shared_ptr<const std::vector<token_id>> history;
  std::uint32_t prompt_tokens = 0;
};

/// Pages on their way to or from another instance.
struct page_copy {
  std::vector<std::uint32_t> pages;
  /// The pages' content, `page_bytes` for each; empty in a read.
  std::string bytes;
};

struct page_range {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  bool operator==(const page_range&) const = default;
};

using forward_pass = std::vector<step_entry>;
using item_batch = std::vector<batch_item>;

struct page_copies {
  std::vector<page_copy> reads;
  std::vector<page_copy> writes;

  [[nodiscard]] bool empty() const { return reads.empty() && writes.empty(); }
};

/// One turn of an engine on its device.
struct step {
  std::variant<forward_pass, page_copies, item_batch> work;
  /// Pages whose memory goes back to the system, before the work runs.
  std::vector<page_range> discards;

  [[nodiscard]] bool empty() const {
    return discards.empty() && std::visit([](const auto& kind) { return kind.empty(); }, work);
  }

  /// The entries of a forward pass; none for any other work.
  [[nodiscard]] std::span<const step_entry> entries() const {
    const auto* pass = std::get_if<forward_pass>(&work);
    return pass != nullptr ? *pass : std::span<const step_entry>();
  }

  /// The items of a batch. Throws for any other work.
  [[nodiscard]] const item_batch& items() const { return std::get<item_batch>(work); }
};

struct loaded_engine {
  engine_limits limits;
  /// The time of its steps, as its warm-up measured it.
  step_cost cost;
};

/// A device with several engines has begun a step of one of them.
struct step_started {
  instant at;
  /// If the step has not ended by then, the device has stalled.
  instant overdue;
};

struct entry_result {
  /// The successors scored, then the one drawn, where the entry ran the last layer.
  std::vector<scored_token> tokens;
  /// The input of the next layer, if the entry did not run the last.
  std::vector<float> activations;
  /// Whether some logits were not finite, so that `tokens` means nothing.
  bool overflowed = false;
};

struct step_result {
  /// A forward pass has one result for each entry.
  std::vector<entry_result> entries;
  /// Why there are no results, if the engine threw.
  std::string failure;
  /// A simulated engine returns at once and says here how long the step is to take. For others,
  /// the device fills in the time that it measured.
  duration time{};
  /// Page copies give the bytes of each read.
  std::vector<std::string> read;
  /// A batch has one result for each item.
  std::vector<item_result> items;
};

} // namespace troupe
