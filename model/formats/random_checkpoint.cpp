#include "gpu/elements.hpp"
#include "model/formats/checkpoint.hpp"

#include <algorithm>
#include <random>
#include <span>

namespace troupe {
namespace {

class random_checkpoint final : public checkpoint {
public:
  [[nodiscard]] std::vector<std::string> names() const override { return {}; }

  [[nodiscard]] gpu::tensor_type type_of(const tensor_spec&) const override {
    return gpu::tensor_type::bf16;
  }

  [[nodiscard]] held_tensor read(const tensor_spec& spec) const override {
    const bool is_matrix = spec.shape.size() == 2;
    const std::size_t rows = spec.rows();
    const std::size_t columns = spec.shape.back();
    auto values = std::make_shared<std::vector<std::uint16_t>>(rows * columns);

    // Products keep their input's size, and norms scale by about 1, so nothing overflows.
    const float spread = is_matrix ? std::sqrt(3 / static_cast<float>(columns)) : 0.1F;
    const float centre = spec.name.ends_with("norm.weight") ? 1 : 0;
    std::seed_seq seed(spec.name.begin(), spec.name.end());
    std::mt19937 random(seed);
    std::uniform_real_distribution<float> between(centre - spread, centre + spread);
    // Rows are windows on one strip of values: drawing billions would take a minute.
    std::vector<std::uint16_t> strip(columns + 2 * rows);
    std::ranges::generate(strip, [&] { return gpu::float_to_bf16(between(random)); });
    for (std::size_t row = 0; row < rows; ++row)
      std::copy_n(&strip[2 * row], columns, &(*values)[row * columns]);
    return {{gpu::tensor_type::bf16, rows, columns, std::as_bytes(std::span(*values)).data()},
            values};
  }
};

} // namespace

std::unique_ptr<checkpoint> make_random_checkpoint() {
  return std::make_unique<random_checkpoint>();
}

} // namespace troupe
