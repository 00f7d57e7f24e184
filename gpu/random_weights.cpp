#include "gpu/random_weights.hpp"

#include "gpu/elements.hpp"
#include "gpu/tensor_formats.hpp"

#include <algorithm>

namespace troupe::gpu {
namespace {

/// Rounds a value within the range of f16 towards zero.
std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF));
}

template <class Value>
void put(Value value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

/// Any bytes are a block, once its factors are of a sensible size.
void make_block(const tensor_format& format, float spread, std::mt19937& random, std::byte* to) {
  std::generate_n(to, format.block_bytes, [&] { return static_cast<std::byte>(random()); });
  const auto reach =
      static_cast<float>(format.has_mins ? format.highest_level() / 2.0 : format.zero);
  const float scale = format.scale_bits == 0
                          ? 1
                          : static_cast<float>((1U << format.scale_bits) - format.scale_zero);
  const float size =
      spread / reach / scale * std::uniform_real_distribution<float>(0.5F, 1.5F)(random);
  const float factor = random() % 2 == 0 ? size : -size;
  to += format.factor_offset;
  if (format.factor == factor_type::exponent)
    return put(static_cast<std::uint8_t>(std::ilogb(2 * size) + 128), to);
  put(float_to_f16(factor), to);
  if (format.has_mins) // Q4_1 and Q5_1 add their min.
    put(float_to_f16(format.scale_bits == 0 ? -reach * factor : reach * factor), to + 2);
}

} // namespace

std::vector<std::byte> random_weights(tensor_type type, std::size_t count, float spread,
                                      std::mt19937& random) {
  const tensor_format& format = format_of(type);
  std::vector<std::byte> bytes(format.bytes(count));
  std::uniform_real_distribution<float> between(-spread, spread);
  for (std::size_t at = 0; at < bytes.size(); at += format.block_bytes)
    if (type == tensor_type::f32)
      put(between(random), &bytes[at]);
    else if (is_float(type))
      put((type == tensor_type::bf16 ? float_to_bf16 : float_to_f16)(between(random)), &bytes[at]);
    else
      make_block(format, spread, random, &bytes[at]);
  return bytes;
}

} // namespace troupe::gpu
