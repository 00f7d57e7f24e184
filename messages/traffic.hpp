#pragma once

#include "messages/packets.hpp"

/// What passes straight from one instance to another: the activations of a split model, and the
/// keys and values of a prompt.
namespace troupe {

/// Bulk data is cut to about this size, so that its receiver can begin before it has all.
inline constexpr std::size_t bulk_piece_bytes = 256 << 10;

/// Names one attempt at one sequence on every instance that has a part in it.
struct sequence_key {
  address dispatcher;
  lease_id lease = 0;

  auto operator<=>(const sequence_key&) const = default;
};
TROUPE_INSPECT(sequence_key, dispatcher, lease)

/// What the stages of a route agree on if any of them has windowed or recurrent layers, which can
/// resume only from a snapshot. All are counts of tokens.
struct snapshot_terms {
  /// The positions that every stage can resume from, rising from 0. It is empty if they have only
  /// full layers, which can resume anywhere in what they have cached.
  std::vector<std::uint32_t> resume_points;
  /// Where the prompt leaves a prefix that some stage has met before.
  std::vector<std::uint32_t> branches;
  /// The distance between the snapshots of a long prompt.
  std::uint32_t interval = 0;
};
TROUPE_INSPECT(snapshot_terms, resume_points, branches, interval)

/// The stages before number `stage_index` have given the sequence its memory.
struct stage_start {
  sequence_key key;
  route stages;
  std::uint32_t stage_index = 0;
  sequence work;
  /// The tokens that all of them have in their prefix caches.
  std::uint32_t cached = 0;
  snapshot_terms snapshots;
};
TROUPE_INSPECT(stage_start, key, stages, stage_index, work, cached, snapshots)

/// From the last stage to the first: every stage has memory, and the first `cached` tokens. A
/// route with snapshots then passes it down its stages, ahead of the rows.
struct route_ready {
  sequence_key key;
  std::uint32_t cached = 0;
  snapshot_terms snapshots;
};
TROUPE_INSPECT(route_ready, key, cached, snapshots)

/// The next stage's input: a row of f32 for each token.
struct stage_rows {
  sequence_key key;
  std::uint32_t position = 0;
  std::vector<token_id> tokens;
  wire_floats activations;
  /// The sender's `row_padding`, which takes its time on the link like the rest of each row.
  std::uint32_t row_padding = 0;
  /// The time of the steps that made these rows, on all the stages so far.
  std::uint64_t step_ns = 0;
};
TROUPE_INSPECT(stage_rows, key, position, tokens, activations, row_padding, step_ns)

/// To the stage before: the rows up to `position` have gone into steps, so more may come.
struct rows_taken {
  sequence_key key;
  std::uint32_t position = 0;
};
TROUPE_INSPECT(rows_taken, key, position)

/// From the last stage to the first: the token that it has drawn.
struct drawn_token {
  sequence_key key;
  token_id token = 0;
};
TROUPE_INSPECT(drawn_token, key, token)

/// A prompt is done, and `work` holds its first token. Asks for room for its keys and values.
struct kv_offer {
  sequence_key key;
  sequence work;
  std::string page_form;
};
TROUPE_INSPECT(kv_offer, key, work, page_form)

/// The sequence's full pages, window and state, laid end to end, from `offset` on.
struct kv_chunk {
  sequence_key key;
  std::uint64_t offset = 0;
  std::string bytes;
};
TROUPE_INSPECT(kv_chunk, key, offset, bytes)

/// The receiver has room for all, and holds the bytes before `offset`. The first receipt skips
/// what its prefix cache has.
struct kv_receipt {
  sequence_key key;
  std::uint64_t offset = 0;
  /// Whether the receiver needs nothing more.
  bool complete = false;
};
TROUPE_INSPECT(kv_receipt, key, offset, complete)

/// All that one instance has for another. The lists apply in this order.
struct instance_traffic {
  address from;
  address to;
  /// Sequences that the sender has dropped or finished.
  std::vector<sequence_key> ends;
  /// Sequences that leave their route until their reader catches up, and will then start again.
  std::vector<sequence_key> pauses;
  std::vector<stage_start> starts;
  std::vector<route_ready> ready;
  std::vector<stage_rows> rows;
  std::vector<drawn_token> drawn;
  std::vector<kv_offer> offers;
  std::vector<kv_chunk> chunks;
  std::vector<kv_receipt> receipts;
  std::vector<rows_taken> taken;
};
TROUPE_INSPECT(instance_traffic, from, to, ends, pauses, starts, ready, rows, drawn, offers, chunks,
               receipts, taken)

} // namespace troupe
