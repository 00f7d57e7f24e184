#include "text/grammar/grammar_builder.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::shaping {
namespace {

/// A small model that may write blanks for ever sometimes does.
constexpr std::uint32_t longest_indentation = 32;

void check_size(std::size_t count) {
  if (count >= grammar_size_limit)
    throw refusal(fmt::format("is too large: its grammar passed the limit of {} transitions",
                              grammar_size_limit));
}

} // namespace

grammar_builder::grammar_builder() : nodes_(spaced_start_node + 1) {
  skip(spaced_start_node, start_node);
  text(spaced_start_node, " ", start_node);
}

node_id grammar_builder::add_node() {
  check_size(nodes_.size());
  nodes_.emplace_back();
  return static_cast<node_id>(nodes_.size() - 1);
}

void grammar_builder::add(node_id from, const edge& added) {
  check_size(edge_count_++);
  nodes_[from].push_back(added);
}

void grammar_builder::text(node_id from, std::string_view literal, node_id to) {
  if (literal.empty())
    skip(from, to);
  for (std::size_t i = 0; i < literal.size(); ++i) {
    const node_id next = i + 1 == literal.size() ? to : add_node();
    const auto byte = static_cast<unsigned char>(literal[i]);
    bytes(from, byte, byte, next);
    from = next;
  }
}

node_id grammar_builder::text(node_id from, std::string_view literal) {
  const node_id to = add_node();
  text(from, literal, to);
  return to;
}

node_id grammar_builder::whitespace(node_id from) {
  if (!whitespace_) {
    whitespace_ = rule{add_node(), longest_indentation};
    text(whitespace_->entry, " ", exit_node);
    const node_id indented = text(whitespace_->entry, "\n");
    text(whitespace_->entry, "\n\n", indented);
    for (const char32_t blank : {U' ', U'\t'})
      add(indented, {edge_kind::bytes, indented, blank, blank, 1});
    skip(indented, exit_node);
  }
  const node_id to = add_node();
  skip(from, to);
  call(from, *whitespace_, to);
  return to;
}

rule grammar_builder::one_of(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  std::vector<node_id> path{add_node()};
  std::string_view previous;
  for (const std::string_view each : texts) {
    work.charge(each.size());
    const std::size_t shared = std::ranges::mismatch(each, previous).in1 - each.begin();
    path.resize(shared + 1);
    for (std::size_t i = shared; i < each.size(); ++i)
      path.push_back(text(path.back(), each.substr(i, 1)));
    skip(path.back(), exit_node);
    previous = each;
  }
  return {path.front()};
}

std::vector<bool> grammar_builder::prune() {
  std::vector<bool> live(nodes_.size());
  const auto leads_out = [&live](const edge& each) {
    return live[each.to] && (each.kind != edge_kind::call || live[each.first]);
  };
  std::vector<std::vector<std::pair<node_id, const edge*>>> waiting(nodes_.size());
  for (node_id node = 0; node < nodes_.size(); ++node)
    for (const edge& each : nodes_[node]) {
      waiting[each.to].emplace_back(node, &each);
      if (each.kind == edge_kind::call)
        waiting[each.first].emplace_back(node, &each);
    }
  live[exit_node] = true;
  for (std::vector<node_id> found{exit_node}; !found.empty();) {
    const node_id reached = found.back();
    found.pop_back();
    for (const auto& [from, by] : waiting[reached])
      if (!live[from] && leads_out(*by)) {
        live[from] = true;
        found.push_back(from);
      }
  }
  for (std::vector<edge>& edges : nodes_)
    std::erase_if(edges, [&](const edge& each) { return !leads_out(each); });
  return live;
}

} // namespace troupe::shaping
