#include "gpu/cuda/batch_plan.hpp"

#include "base/ensure.hpp"

#include <algorithm>
#include <cstring>

namespace troupe::gpu::cuda {

template <class Item>
void batch_plan::reserve(list<Item>& items, std::size_t capacity) {
  items = {bytes_.size(), capacity};
  bytes_.resize(bytes_.size() + round_up(capacity * sizeof(Item), std::size_t{16}));
}

template <class Item>
void batch_plan::set(list<Item> items, std::size_t index, const Item& item) {
  ensure(index < items.capacity, "a batch is within its program's limits");
  std::memcpy(&bytes_[items.offset + index * sizeof item], &item, sizeof item);
}

batch_plan::batch_plan(device& owner, const batch_limits& limits, const batch_needs& needs)
    : device_(owner), limits_(limits), needs_(needs),
      // A part is a block for each key head, commonly 8, and a multiprocessor has registers for
      // three blocks at a head size of 128. More parts would wait for a second, mostly idle, turn.
      extra_parts_(std::max(owner.properties().multiProcessorCount * 3 / 8, 1)) {
  limits_.sequences = std::min(limits.sequences, limits.rows);
  reserve(indices_, limits_.rows);
  if (needs.sequences) {
    reserve(places_, limits_.rows);
    reserve(tiles_, limits_.rows / attention_tile + limits_.sequences);
    reserve(parts_, most_decode_parts());
    reserve(pages_, std::size_t{limits_.sequences} * divide_up(limits_.context, page_tokens));
  } else if (needs.whole_sequences) {
    reserve(places_, limits_.rows);
    reserve(spans_, limits_.sequences);
    reserve(span_tiles_, limits_.rows / attention_tile + limits_.sequences);
  }
  memory_ = owner.allocate(bytes_.size(), "page tables");
}

batch_extent batch_plan::graph_extent(unsigned rows) const {
  return {rows, 0, needs_.sequences ? std::min(rows, limits_.sequences) + extra_parts_ : 0};
}

unsigned batch_plan::most_decode_parts() const {
  return graph_extent(limits_.rows).decode_parts;
}

unsigned batch_plan::positions_per_part(const batch& input) const {
  std::size_t positions = 1;
  for (const sequence_slice& sequence : input.sequences)
    if (sequence.rows == 1)
      positions += sequence.position + 1;
  return round_up(static_cast<unsigned>(divide_up<std::size_t>(positions, extra_parts_)),
                  attention_tile);
}

unsigned batch_plan::list_sequences(const batch& input, batch_extent& extent) {
  const unsigned part_positions = positions_per_part(input);
  unsigned page_table = 0;
  unsigned row = 0;
  for (const sequence_slice& sequence : input.sequences) {
    const unsigned end = sequence.position + sequence.rows;
    const unsigned page_count = divide_up(end, page_tokens);
    ensure(sequence.first_row == row && page_count <= sequence.pages.size(),
           "sequences are in row order, and have their pages");
    for (unsigned i = 0; i < page_count; ++i) {
      ensure(sequence.pages[i] < needs_.page_end, "a page is in its cache");
      set(pages_, page_table + i, sequence.pages[i]);
    }
    for (unsigned position = sequence.position; position < end; ++position)
      set(places_, row++, {position, sequence.pages[position / page_tokens]});
    if (sequence.rows == 1) {
      const unsigned count = divide_up(end, part_positions);
      for (unsigned index = 0; index < count; ++index)
        set(parts_, extent.decode_parts++,
            {sequence.first_row, sequence.position, page_table, index, count});
    } else {
      // Later tiles see more, so they start first.
      for (unsigned tile = divide_up(sequence.rows, attention_tile); tile-- > 0;) {
        const unsigned before = tile * attention_tile;
        set(tiles_, extent.prompt_tiles++,
            {sequence.first_row + before, std::min(sequence.rows - before, attention_tile),
             sequence.position + before, page_table});
      }
    }
    page_table += page_count;
  }
  ensure(row == input.rows, "sequences cover every row");
  return page_table;
}

void batch_plan::list_whole_sequences(const batch& input, batch_extent& extent) {
  unsigned row = 0;
  for (const sequence_slice& sequence : input.sequences) {
    ensure(sequence.first_row == row && sequence.position == 0 &&
               sequence.rows <= needs_.position_end,
           "whole sequences are in row order, and within their table of positions");
    const row_span span{row, sequence.rows};
    set(spans_, extent.spans++, span);
    for (unsigned position = 0; position < span.rows; position += attention_tile)
      set(span_tiles_, extent.span_tiles++, {span, position});
    for (unsigned position = 0; position < span.rows; ++position)
      set(places_, row++, {position, no_page});
  }
  ensure(row == input.rows, "sequences cover every row");
}

batch_extent batch_plan::send(const batch& input, unsigned padded_rows) {
  batch_extent extent{.rows = input.rows};
  ensure(input.rows <= limits_.rows, "a batch is within its program's limits");
  if (needs_.indices) {
    ensure(input.indices.size() >= input.rows, "every row has an index");
    for (unsigned row = 0; row < padded_rows; ++row) {
      const std::int32_t index = row < input.rows ? input.indices[row] : 0;
      ensure(static_cast<std::size_t>(index) < needs_.index_end, "an index names a row");
      set(indices_, row, index);
    }
  }
  std::size_t used_bytes = padded_rows * sizeof(std::int32_t);
  if (needs_.sequences) {
    ensure(input.sequences.size() <= limits_.sequences, "a batch is within its program's limits");
    used_bytes = pages_.offset + list_sequences(input, extent) * sizeof(page_id);
    for (unsigned row = input.rows; row < padded_rows; ++row)
      set(places_, row, {0, no_page});
    for (unsigned part = extent.decode_parts; part < graph_extent(padded_rows).decode_parts; ++part)
      set(parts_, part, {});
  } else if (needs_.whole_sequences) {
    list_whole_sequences(input, extent);
    used_bytes = span_tiles_.offset + extent.span_tiles * sizeof(span_tile);
  }
  device_.upload(memory_.get(), bytes_.data(), used_bytes);
  return extent;
}

} // namespace troupe::gpu::cuda
