#include "text/grammar/grammar.hpp"

namespace troupe::shaping {
namespace {

/// Writes a number with seven bits to a byte, the lowest first.
void write_number(std::string& out, std::size_t number) {
  for (; number >= 0x80; number >>= 7)
    out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

void require(bool holds) {
  if (!holds)
    throw std::runtime_error("the grammar is malformed");
}

std::uint32_t read_number(std::string_view& rest, std::uint64_t most) {
  std::uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    require(!rest.empty() && shift < 32);
    const auto byte = static_cast<unsigned char>(rest.front());
    rest.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80)
      break;
  }
  require(number <= most);
  return static_cast<std::uint32_t>(number);
}

edge read_edge(std::string_view& rest, node_id last_node) {
  edge read{static_cast<edge_kind>(read_number(rest, static_cast<unsigned>(edge_kind::call)))};
  const bool bytes = read.kind == edge_kind::bytes;
  read.to = read_number(rest, last_node);
  read.first = read_number(rest, bytes                          ? 255
                                 : read.kind == edge_kind::call ? last_node
                                                                : INT32_MAX);
  read.second = read_number(rest, bytes ? 255 : unlimited);
  read.needs = read_number(rest, unlimited);
  return read;
}

} // namespace

grammar::grammar(std::string_view written) {
  const std::uint32_t nodes = read_number(written, grammar_size_limit);
  require(nodes > spaced_start_node);
  for (node_id node = 0; node < nodes; ++node) {
    const std::size_t room = node == exit_node ? 0 : grammar_size_limit - edges_.size();
    for (std::uint32_t left = read_number(written, room); left > 0; --left)
      edges_.push_back(read_edge(written, nodes - 1));
    starts_.push_back(static_cast<std::uint32_t>(edges_.size()));
  }
  require(written.empty());
}

std::string grammar::write(const std::vector<std::vector<edge>>& nodes) {
  std::string out;
  write_number(out, nodes.size());
  for (const std::vector<edge>& edges : nodes) {
    write_number(out, edges.size());
    for (const edge& each : edges)
      for (const std::uint32_t number :
           {static_cast<std::uint32_t>(each.kind), each.to, each.first, each.second, each.needs})
        write_number(out, number);
  }
  return out;
}

} // namespace troupe::shaping
