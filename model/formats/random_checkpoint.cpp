#include "model/formats/random_checkpoint.hpp"

#include "gpu/elements.hpp"
#include "gpu/random_weights.hpp"
#include "gpu/tensor_formats.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

namespace troupe {
namespace {

using enum gpu::tensor_type;

/// The type with smaller blocks that stands in for `type`.
gpu::tensor_type fallback_of(gpu::tensor_type type) {
  switch (type) {
  case q2_k:
  case q3_k:
    return q4_0;
  case q4_k:
    return q5_0;
  case q5_k:
    return q5_1;
  case q6_k:
    return q8_0;
  case iq3_s:
  case iq4_xs:
    return iq4_nl;
  default:
    return f16;
  }
}

/// Q4_K_M spends more bits on the output table, and on the values and the down projection of the
/// first and last eighth of the layers and of every third between.
std::set<std::string> q6_k_tensors(const decoder_config& config) {
  std::set<std::string> names{config.tied_embeddings ? "model.embed_tokens.weight"
                                                     : "lm_head.weight"};
  const std::uint32_t eighth = config.layers / 8;
  for (std::uint32_t layer = 0; layer < config.layers; ++layer)
    if (layer < eighth || layer >= 7 * config.layers / 8 || (layer - eighth) % 3 == 2)
      for (const char* matrix : {"self_attn.v_proj", "mlp.down_proj"})
        names.insert(fmt::format("model.layers.{}.{}.weight", layer, matrix));
  return names;
}

/// Norms scale by about 1, and biases are about 0.
std::vector<std::byte> make_vector(const tensor_spec& spec, std::mt19937& random) {
  const float centre = spec.name.ends_with("norm.weight") ? 1 : 0;
  std::uniform_real_distribution<float> between(centre - 0.1F, centre + 0.1F);
  std::vector<std::uint16_t> values(spec.shape.back());
  std::ranges::generate(values, [&] { return gpu::float_to_bf16(between(random)); });
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> make_matrix(const tensor_spec& spec, gpu::tensor_type type,
                                   std::mt19937& random) {
  const gpu::tensor_format& format = format_of(type);
  const std::size_t columns = spec.shape.back();
  // Products keep their input's size, so nothing overflows.
  const float spread = std::sqrt(3 / static_cast<float>(columns));
  // Rows are windows on one strip of values: drawing billions would take a minute.
  const std::size_t shift = std::max(2U, format.block);
  const auto strip = gpu::random_weights(type, columns + shift * spec.rows(), spread, random);
  std::vector<std::byte> bytes;
  bytes.reserve(format.bytes(spec.rows() * columns));
  for (std::size_t row = 0; row < spec.rows(); ++row) {
    const std::byte* window = &strip[format.bytes(shift * row)];
    bytes.insert(bytes.end(), window, window + format.bytes(columns));
  }
  return bytes;
}

class random_checkpoint final : public checkpoint {
public:
  random_checkpoint(gpu::tensor_type type, std::set<std::string> in_q6_k)
      : type_(type), in_q6_k_(std::move(in_q6_k)) {}

  [[nodiscard]] std::vector<std::string> names() const override { return {}; }

  [[nodiscard]] gpu::tensor_type type_of(const tensor_spec& spec) const override {
    if (spec.shape.size() != 2)
      return bf16;
    gpu::tensor_type type = in_q6_k_.contains(spec.name) ? q6_k : type_;
    while (spec.shape.back() % format_of(type).block != 0)
      type = fallback_of(type);
    return type;
  }

  [[nodiscard]] held_tensor read(const tensor_spec& spec) const override {
    std::seed_seq seed(spec.name.begin(), spec.name.end());
    std::mt19937 random(seed);
    const gpu::tensor_type type = type_of(spec);
    const auto bytes = std::make_shared<const std::vector<std::byte>>(
        spec.shape.size() == 2 ? make_matrix(spec, type, random) : make_vector(spec, random));
    return {{type, spec.rows(), spec.shape.back(), bytes->data()}, bytes};
  }

private:
  gpu::tensor_type type_;
  std::set<std::string> in_q6_k_;
};

} // namespace

random_format random_format::named(std::string_view name) {
  std::vector<random_format> formats;
  for (const gpu::tensor_type each : gpu::tensor_types)
    if (each != int8) // No file holds it; --quantize makes it.
      formats.push_back({each});
  formats.push_back({q4_k, true});
  std::vector<std::string_view> names;
  for (const random_format& format : formats)
    if (boost::iequals(names.emplace_back(format.name()), name))
      return format;
  throw std::runtime_error(
      fmt::format("--random-weights: '{}' is not one of {}", name, fmt::join(names, ", ")));
}

std::string_view random_format::name() const {
  return is_q4_k_m ? "Q4_K_M" : format_of(type).name;
}

std::unique_ptr<checkpoint> make_random_checkpoint(random_format format,
                                                   const decoder_config& config) {
  return std::make_unique<random_checkpoint>(
      format.type, format.is_q4_k_m ? q6_k_tensors(config) : std::set<std::string>());
}

std::unique_ptr<checkpoint> make_random_checkpoint() {
  return make_random_checkpoint({}, {});
}

} // namespace troupe
