#include "text/grammar/shape.hpp"

#include "base/ensure.hpp"
#include "base/errors.hpp"
#include "text/grammar/schema_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace troupe {

using namespace shaping;

namespace {

/// One call of `shape::grammar`.
struct compilation {
  struct compiled_schema {
    std::string field;
    bool objects_only;
    std::vector<rule> rules;
  };

  grammar_builder out;
  json_parts parts{out};
  std::size_t schema_bytes = 0;
  std::vector<compiled_schema> schemas;
};

/// Adds a node for each proper start of `marker`, which stands for any text that ends in that start
/// and in no longer one. The whole marker leads to `found`, if there is one.
std::vector<node_id> add_search(grammar_builder& out, node_id from, const std::string& marker,
                                std::optional<node_id> found) {
  std::vector<node_id> nodes(marker.size());
  std::ranges::generate(nodes, [&out] { return out.add_node(); });
  out.skip(from, nodes[0]);
  for (std::size_t matched = 0; matched < marker.size(); ++matched) {
    const auto matched_after = [&](unsigned byte) {
      std::string text = marker.substr(0, matched) + static_cast<char>(byte);
      while (!marker.starts_with(text))
        text.erase(0, 1);
      return text.size();
    };
    for (unsigned first = 0, last = 0; first < 256; first = ++last) {
      const std::size_t length = matched_after(first);
      while (last < 255 && matched_after(last + 1) == length)
        ++last;
      if (length < marker.size() || found)
        out.bytes(nodes[matched], first, last, length < marker.size() ? nodes[length] : *found);
    }
  }
  return nodes;
}

} // namespace

/// Adds the paths from one node to another. It adds no edge into the first, nor out of the second,
/// so that shapes may share them.
struct shape::description {
  std::function<void(compilation&, node_id from, node_id to)> add;
};

namespace {

shape::description of_schema(const boost::json::value& schema, std::string field,
                             bool objects_only) {
  return {[copy = std::make_shared<const boost::json::value>(schema, boost::json::storage_ptr()),
           field = std::move(field), objects_only](compilation& job, node_id from, node_id to) {
    const schema_document document(*copy, field, job.schema_bytes);
    job.schemas.push_back(
        {field, objects_only, add_schema_rules(job.parts, document, objects_only)});
    for (const rule each : job.schemas.back().rules)
      job.out.call(from, each, to);
  }};
}

} // namespace

shape::shape(description made)
    : description_(std::make_shared<const description>(std::move(made))) {}

shape shape::literal(std::string text) {
  return shape({[text = std::move(text)](compilation& job, node_id from, node_id to) {
    job.out.text(from, text, to);
  }});
}

shape shape::token(token_id id) {
  return shape({[id](compilation& job, node_id from, node_id to) {
    job.out.add(from, {edge_kind::token, to, static_cast<std::uint32_t>(id)});
  }});
}

shape shape::whitespace() {
  return shape({[](compilation& job, node_id from, node_id to) {
    job.out.skip(job.out.whitespace(from), to);
  }});
}

shape shape::json(const boost::json::value& schema, std::string field) {
  return shape(of_schema(schema, std::move(field), false));
}

shape shape::json_object(const boost::json::value& schema, std::string field) {
  return shape(of_schema(schema, std::move(field), true));
}

shape shape::any_json_object() {
  return json_object(boost::json::value(true), "response_format");
}

shape shape::text_through(std::string marker, std::optional<token_id> marker_token) {
  ensure(!marker.empty(), "a marker is not empty");
  return shape(
      {[marker = std::move(marker), marker_token](compilation& job, node_id from, node_id to) {
        for (const node_id node : add_search(job.out, from, marker, to))
          if (marker_token)
            job.out.add(node, {edge_kind::token, to, static_cast<std::uint32_t>(*marker_token)});
      }});
}

shape shape::text_without(std::string marker) {
  ensure(!marker.empty(), "a marker is not empty");
  return shape({[marker = std::move(marker)](compilation& job, node_id from, node_id to) {
    for (const node_id node : add_search(job.out, from, marker, std::nullopt))
      job.out.skip(node, to);
  }});
}

shape shape::optional(shape part) {
  return one_of({std::move(part), literal("")});
}

shape shape::sequence(std::vector<shape> parts) {
  return shape({[parts = std::move(parts)](compilation& job, node_id from, node_id to) {
    for (const shape& part : parts) {
      const node_id next = job.out.add_node();
      part.description_->add(job, from, next);
      from = next;
    }
    job.out.skip(from, to);
  }});
}

shape shape::one_of(std::vector<shape> choices) {
  return shape({[choices = std::move(choices)](compilation& job, node_id from, node_id to) {
    for (const shape& choice : choices)
      choice.description_->add(job, from, to);
  }});
}

shape shape::repeated(shape part, shape separator) {
  return shape({[part = std::move(part),
                 separator = std::move(separator)](compilation& job, node_id from, node_id to) {
    const node_id before = job.out.add_node();
    const node_id after = job.out.add_node();
    job.out.skip(from, before);
    part.description_->add(job, before, after);
    separator.description_->add(job, after, before);
    job.out.skip(after, to);
  }});
}

std::string shape::grammar() const {
  compilation job;
  try {
    description_->add(job, start_node, exit_node);
  } catch (const refusal& reason) {
    throw invalid_input(fmt::format("The format of the reply {}.", reason.what()));
  }
  const std::vector<bool> live = job.out.prune();
  for (const auto& [field, objects_only, rules] : job.schemas)
    if (std::ranges::none_of(rules, [&live](rule each) { return live[each.entry]; }))
      throw invalid_input(fmt::format("No JSON {} fits '{}': its demands contradict each other, or "
                                      "it requires itself without end.",
                                      objects_only ? "object" : "value", field),
                          field);
  if (!live[start_node])
    throw invalid_input("No reply fits the format.");
  return job.out.write();
}

} // namespace troupe
