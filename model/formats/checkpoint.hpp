#pragma once

#include "gpu/tensors.hpp"

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace troupe {

/// A tensor's name, and the shape that the model's configuration gives it.
struct tensor_spec {
  std::string name;
  /// The shape is {outputs, inputs} for a matrix, and {size} for a vector.
  std::vector<std::size_t> shape;

  [[nodiscard]] std::size_t rows() const { return shape.size() == 2 ? shape.front() : 1; }
};

/// A tensor that stays readable for as long as this is held.
struct held_tensor {
  gpu::host_tensor view;
  std::shared_ptr<const void> owner;
};

/// A model's weights. Several devices may read it at once.
class checkpoint {
public:
  checkpoint() = default;
  checkpoint(const checkpoint&) = delete;
  checkpoint& operator=(const checkpoint&) = delete;
  virtual ~checkpoint() = default;

  /// The tensors that are stored, in order of name.
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  /// Returns a tensor's type. Throws, naming it, if it is absent or its shape or type is wrong.
  [[nodiscard]] virtual gpu::tensor_type type_of(const tensor_spec& spec) const = 0;
  [[nodiscard]] virtual held_tensor read(const tensor_spec& spec) const = 0;
};

/// Reads the headers, and refuses a file that is cut off or malformed.
std::unique_ptr<checkpoint> open_safetensors(const std::vector<std::filesystem::path>& files);

/// Makes up bf16 values for any tensor, the same on every run.
std::unique_ptr<checkpoint> make_random_checkpoint();

} // namespace troupe
