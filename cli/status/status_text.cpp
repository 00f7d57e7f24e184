#include "cli/status/status_text.hpp"

#include "base/layer_range.hpp"
#include "base/units.hpp"
#include "cli/status/terminal_text.hpp"

#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace troupe::cli {
namespace {

namespace json = boost::json;
using table_rows = std::vector<std::vector<std::string>>;
using std::to_string;

constexpr bool number = true;

std::string text(const json::value& value) {
  return value.is_null() ? "" : std::string(value.as_string());
}

std::uint64_t count(const json::value& value) {
  return value.to_number<std::uint64_t>();
}

layer_range layers_of(const json::value& instance) {
  const json::value& layers = instance.at("layers");
  return {layers.at(0).to_number<std::uint32_t>(), layers.at(1).to_number<std::uint32_t>()};
}

/// Counts the spans that hold the least held of the layers [first, end).
std::size_t fewest_holders(const std::vector<layer_range>& spans, std::uint64_t first,
                           std::uint64_t end) {
  const auto holders = [&spans](std::uint64_t layer) -> std::size_t {
    return std::ranges::count_if(
        spans, [layer](layer_range span) { return span.begin <= layer && layer < span.end; });
  };
  std::size_t fewest = holders(first);
  // The count falls only where a span ends.
  for (const layer_range span : spans)
    if (first < span.end && span.end < end)
      fewest = std::min(fewest, holders(span.end));
  return fewest;
}

/// A mark that stands for several layers shows the least held, so that no gap is hidden.
std::string coverage_bar(const json::value& model, const json::array& instances) {
  constexpr std::uint64_t marks = 32;
  constexpr std::string_view by_holders = ".=#";
  const auto layers = model.at("layers").to_number<std::uint32_t>();
  if (layers == 0) // A function or an upstream engine.
    return "-";
  std::vector<layer_range> spans;
  for (const json::value& each : instances)
    if (each.at("service") == model.at("name") &&
        each.at("fingerprint") == model.at("fingerprint") && text(each.at("state")) == "online")
      spans.push_back(layers_of(each));
  std::string bar;
  for (std::uint64_t mark = 0; mark < marks; ++mark) {
    const std::size_t holders =
        fewest_holders(spans, mark * layers / marks, (mark + 1) * layers / marks);
    bar += by_holders[std::min(holders, by_holders.size() - 1)];
  }
  return fmt::format("[{}] {}", bar, layers);
}

std::string speed(const json::value& value) {
  if (value.is_null())
    return "-";
  const auto tokens_per_s = value.to_number<double>();
  return fmt::format("{:.{}f}", tokens_per_s, tokens_per_s < 100 ? 1 : 0);
}

/// With windows or states, a pool holds no fixed number of tokens, so its size is given in bytes.
std::string kv_use(const json::value& instance) {
  const auto field = [&instance](const char* key) {
    const json::value* found = instance.as_object().if_contains(key);
    return found != nullptr ? count(*found) : 0;
  };
  const std::uint64_t total_tokens = field("kv_total_tokens");
  if (total_tokens == 0)
    return "-";
  const double share =
      static_cast<double>(field("kv_used_tokens")) / static_cast<double>(total_tokens);
  return fmt::format("{:.0f}% of {}", 100 * share,
                     field("window_bytes_per_token") + field("state_bytes") > 0
                         ? format_size(field("kv_total_bytes"))
                         : std::to_string(total_tokens));
}

/// With three significant digits, or as a whole number.
std::string figure(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value);
}

/// Sums up the links from one node in three cells, so that a large cluster takes no more lines.
std::vector<std::string> link_cells(std::span<const json::value> links) {
  const json::value* farthest = nullptr;
  const json::value* slowest = nullptr;
  const auto time = [](const json::value* link) {
    return link->at("round_trip_s").to_number<double>();
  };
  const auto bandwidth = [](const json::value* link) {
    return link->at("bytes_per_s").to_number<double>();
  };
  std::size_t reached = 0;
  for (const json::value& link : links) {
    reached += link.at("reachable") == true ? 1 : 0;
    if (!link.at("round_trip_s").is_null() && (farthest == nullptr || time(&link) > time(farthest)))
      farthest = &link;
    if (!link.at("bytes_per_s").is_null() &&
        (slowest == nullptr || bandwidth(&link) < bandwidth(slowest)))
      slowest = &link;
  }
  return {fmt::format("{} of {}", reached, links.size()),
          farthest == nullptr
              ? "-"
              : fmt::format("{} ms to {}", figure(time(farthest) * 1e3), text(farthest->at("to"))),
          slowest == nullptr ? "-"
                             : fmt::format("{} Mbit/s to {}", figure(bandwidth(slowest) * 8e-6),
                                           text(slowest->at("to")))};
}

/// The node that was asked has no address, and comes first. Names may repeat, so a node's links are
/// known by their place in the list.
std::string node_table(const json::array& nodes, std::span<const json::value> links) {
  const bool shows_links = !links.empty() && links.size() == nodes.size() * (nodes.size() - 1);
  table_rows rows;
  for (const json::value& each : nodes) {
    const std::string address = text(each.at("address"));
    std::vector<std::string> row{text(each.at("name")), address.empty() ? "(this node)" : address};
    if (const std::size_t others = nodes.size() - 1; shows_links)
      std::ranges::move(link_cells(links.subspan(rows.size() * others, others)),
                        std::back_inserter(row));
    rows.push_back(std::move(row));
  }
  if (!rows.empty())
    std::sort(rows.begin() + 1, rows.end());
  std::vector<table_column> columns{{"NODE"}, {"ADDRESS"}};
  if (shows_links)
    columns.insert(columns.end(), {{"REACHES"}, {"FARTHEST"}, {"SLOWEST"}});
  return format_table(columns, rows);
}

std::string model_table(const json::array& services, const json::array& instances) {
  table_rows rows;
  for (const json::value& each : services) {
    const auto ended = [&each](std::string_view outcome) {
      const json::value* found = each.at("requests").as_object().if_contains(outcome);
      return found != nullptr ? count(*found) : 0;
    };
    rows.push_back({text(each.at("name")),
                    text(each.at("problem")).empty() ? "ready" : "unavailable",
                    coverage_bar(each, instances), to_string(count(each.at("open_requests"))),
                    to_string(ended("ok")),
                    to_string(ended("queue_full") + ended("too_late") + ended("fallback")),
                    to_string(ended("unavailable") + ended("failed")),
                    to_string(count(each.at("failovers")))});
  }
  return format_table({{"MODEL"},
                       {"STATE"},
                       {"LAYERS (holders: . 0  = 1  # 2+)"},
                       {"OPEN", number},
                       {"OK", number},
                       {"SHED", number},
                       {"FAILED", number},
                       {"FAIL-OVERS", number}},
                      rows);
}

std::string instance_table(const json::array& instances) {
  table_rows rows;
  for (const json::value& each : instances) {
    const layer_range layers = layers_of(each);
    const std::string device = text(each.at("device"));
    rows.push_back({text(each.at("service")), text(each.at("node")), device.empty() ? "-" : device,
                    layers.end > 0 ? fmt::format("{}:{}", layers.begin, layers.end) : "-",
                    text(each.at("role")), text(each.at("state")),
                    to_string(count(each.at("running"))), to_string(count(each.at("waiting"))),
                    to_string(count(each.at("served"))), speed(each.at("tokens_per_s")),
                    speed(each.at("prompt_tokens_per_s")), kv_use(each)});
  }
  return format_table({{"MODEL"},
                       {"NODE"},
                       {"DEVICE"},
                       {"LAYERS"},
                       {"ROLE"},
                       {"STATE"},
                       {"RUNNING", number},
                       {"WAITING", number},
                       {"SERVED", number},
                       {"DECODE/S", number},
                       {"PREFILL/S", number},
                       {"KV TOKENS", number}},
                      rows);
}

std::vector<std::string> bans(const json::array& instances) {
  std::vector<std::string> found;
  for (const json::value& each : instances)
    if (text(each.at("state")) == "banned")
      found.push_back(fmt::format("{} on {} ({}): {}", text(each.at("service")),
                                  text(each.at("node")), text(each.at("device")),
                                  text(each.at("reason"))));
  return found;
}

/// Lists each problem once: the services' own, and then the cluster's.
std::vector<std::string> problems(const json::array& services, const json::array& of_cluster) {
  std::vector<std::string> found;
  const auto note = [&found](const std::string& problem) {
    if (!problem.empty() && std::ranges::find(found, problem) == found.end())
      found.push_back(problem);
  };
  for (const json::value& each : services)
    note(text(each.at("problem")));
  if (services.empty())
    note("This node has found no models.");
  for (const json::value& problem : of_cluster)
    note(text(problem));
  return found;
}

std::string list(std::string_view heading, const std::vector<std::string>& sentences) {
  std::string lines = sentences.empty() ? "" : fmt::format("\n{}\n", heading);
  for (const std::string& sentence : sentences)
    lines += fmt::format("- {}\n", printable(sentence));
  return lines;
}

} // namespace

std::string status_text(const json::value& page) {
  const json::array& services = page.at("services").as_array();
  json::array instances = page.at("instances").as_array();
  std::ranges::stable_sort(instances, {}, [](const json::value& each) {
    return std::tuple(text(each.at("service")), layers_of(each).begin, text(each.at("node")));
  });
  std::span<const json::value> links;
  if (const json::value* listed = page.as_object().if_contains("links"))
    links = {listed->as_array().data(), listed->as_array().size()};
  std::string tables = node_table(page.at("nodes").as_array(), links);
  if (!services.empty())
    tables += "\n" + model_table(services, instances);
  if (!instances.empty())
    tables += "\n" + instance_table(instances);
  return tables + list("BANS", bans(instances)) +
         list("PROBLEMS", problems(services, page.at("problems").as_array()));
}

bool serves_everything(const json::value& page) {
  const json::array& services = page.at("services").as_array();
  return !services.empty() && std::ranges::all_of(services, [](const json::value& each) {
    return text(each.at("problem")).empty();
  });
}

} // namespace troupe::cli
