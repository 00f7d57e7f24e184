#include "actors/link/frames.hpp"

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <fmt/core.h>

namespace troupe {
namespace {

template <class... Fields>
std::string encode(Fields&... fields) {
  std::vector<char> bytes;
  if constexpr ((std::is_same_v<Fields, instance_traffic> || ...))
    bytes.reserve(bulk_piece_bytes + 4096); // Growing would copy a piece once more.
  caf::binary_serializer out(nullptr, bytes);
  if (out(fields...))
    throw std::logic_error("a message cannot be serialised");
  return {bytes.data(), bytes.size()};
}

class reader {
public:
  explicit reader(std::string_view bytes)
      : bytes_(bytes), in_(nullptr, bytes.data(), bytes.size()) {}

  template <class Field>
  Field next() {
    Field field{};
    require(!in_(field));
    return field;
  }

  template <class Field>
  Field last() {
    auto field = next<Field>();
    require(bytes_.find_first_not_of('\0', bytes_.size() - in_.remaining()) ==
            std::string_view::npos);
    return field;
  }

  static void require(bool well_formed) {
    if (!well_formed)
      throw std::runtime_error("it sent a malformed message");
  }

private:
  std::string_view bytes_;
  caf::binary_deserializer in_;
};

template <std::size_t Index = 0>
frame read_alternative(std::size_t wanted, reader& in) {
  if constexpr (Index + 1 < std::variant_size_v<frame>)
    if (wanted != Index)
      return read_alternative<Index + 1>(wanted, in);
  reader::require(wanted == Index);
  return in.last<std::variant_alternative_t<Index, frame>>();
}

} // namespace

std::string encode_frame(frame message) {
  auto index = static_cast<std::uint8_t>(message.index());
  if (auto* hello = std::get_if<node_hello>(&message)) {
    std::uint32_t version = protocol_version;
    return encode(index, version, *hello);
  }
  return std::visit([&index](auto& fields) { return encode(index, fields); }, message);
}

frame decode_frame(std::string_view bytes) {
  reader in(bytes);
  const auto index = in.next<std::uint8_t>();
  if (const auto version = index == 0 ? in.next<std::uint32_t>() : protocol_version;
      version != protocol_version)
    throw std::runtime_error(fmt::format("it speaks protocol version {} and this node speaks {}; "
                                         "run the same release of Troupe on both",
                                         version, protocol_version));
  return read_alternative(index, in);
}

std::string encode_card(card_text card) {
  return encode(card);
}

card_text decode_card(std::string_view bytes) {
  return reader(bytes).last<card_text>();
}

} // namespace troupe
