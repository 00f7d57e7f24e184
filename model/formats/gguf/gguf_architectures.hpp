#pragma once

#include "model/formats/gguf/gguf_file.hpp"

#include <span>

namespace troupe {

/// Which rows of a stored tensor make one of `transformers`' tensors.
enum class stored_rows : std::uint8_t {
  all,
  // One of the three projections that a fused tensor holds in this order.
  queries,
  keys,
  values,
};

/// A tensor's name in GGUF and in `transformers`; within a layer, without the layer's prefix.
struct tensor_rule {
  std::string_view stored;
  std::string_view name;
  /// Whether its rows are heads that the rotary embedding turns.
  bool is_rotated = false;
  stored_rows rows = stored_rows::all;
};

/// A value of `general.architecture`, in the terms of the family that runs it.
struct gguf_architecture {
  std::string_view name;
  /// The family's name in config.json.
  std::string_view model_type;
  std::span<const tensor_rule> outer_tensors;
  std::span<const tensor_rule> layer_tensors;
  /// Whether the converter made neighbours of the two rows that rotate together, which
  /// `transformers` keeps half a head apart.
  bool interleaves_pairs = false;
  /// Whether `attention.sliding_window` is known to cover every layer; otherwise it is refused.
  bool has_window = false;
};

/// Refuses, by its kind, a file that is not a model of an architecture in the table.
const gguf_architecture& find_architecture(const gguf_metadata& metadata);

} // namespace troupe
