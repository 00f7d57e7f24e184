#include "cli/status/status_text.hpp"

#include "cli/status/terminal_text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::cli {
namespace {

using table_rows = std::vector<std::vector<std::string>>;
using std::to_string;

constexpr bool number = true;

/// A mark that stands for several layers shows the least held, so that no gap is hidden.
std::string coverage_bar(const cluster_status& status, const cluster_status::service& model) {
  constexpr std::uint64_t marks = 32;
  constexpr std::string_view by_holders = ".=#";
  if (model.layers == 0)
    return "-";
  const auto layer_at = [&model](std::uint64_t mark) {
    return static_cast<std::uint32_t>(mark * model.layers / marks);
  };
  std::string bar;
  for (std::uint64_t mark = 0; mark < marks; ++mark)
    bar += by_holders[std::min(status.fewest_holders(model, layer_at(mark), layer_at(mark + 1)),
                               by_holders.size() - 1)];
  return fmt::format("[{}] {}", bar, model.layers);
}

std::string speed(std::optional<double> tokens_per_s) {
  return tokens_per_s ? fmt::format("{:.{}f}", *tokens_per_s, *tokens_per_s < 100 ? 1 : 0) : "-";
}

std::string kv_use(const cluster_status::instance& instance) {
  if (instance.kv_total_tokens == 0)
    return "-";
  const double share =
      static_cast<double>(instance.kv_used_tokens) / static_cast<double>(instance.kv_total_tokens);
  return fmt::format("{:.0f}% of {}", 100 * share, instance.kv_total_tokens);
}

std::string node_table(const cluster_status& status) {
  table_rows rows;
  rows.reserve(status.nodes.size());
  for (const auto& [name, address] : status.nodes)
    rows.push_back({name, address.empty() ? "(this node)" : address});
  return format_table({{"NODE"}, {"ADDRESS"}}, rows);
}

std::string model_table(const cluster_status& status) {
  table_rows rows;
  rows.reserve(status.services.size());
  for (const cluster_status::service& each : status.services)
    rows.push_back({each.name, each.problem.empty() ? "ready" : "unavailable",
                    coverage_bar(status, each), to_string(each.open_requests),
                    to_string(each.succeeded), to_string(each.shed), to_string(each.failed),
                    to_string(each.failovers)});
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

std::string instance_table(const cluster_status& status) {
  table_rows rows;
  rows.reserve(status.instances.size());
  for (const cluster_status::instance& each : status.instances)
    rows.push_back(
        {each.service, each.node, each.device,
         each.end_layer > 0 ? fmt::format("{}:{}", each.first_layer, each.end_layer) : "-",
         each.role, each.state, to_string(each.running), to_string(each.waiting),
         to_string(each.served), speed(each.tokens_per_s), speed(each.prompt_tokens_per_s),
         kv_use(each)});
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

std::string list(std::string_view heading, const std::vector<std::string>& sentences) {
  std::string text = sentences.empty() ? "" : fmt::format("\n{}\n", heading);
  for (const std::string& sentence : sentences)
    text += fmt::format("- {}\n", printable(sentence));
  return text;
}

} // namespace

std::string to_text(const cluster_status& status) {
  std::string text = node_table(status);
  if (!status.services.empty())
    text += "\n" + model_table(status);
  if (!status.instances.empty())
    text += "\n" + instance_table(status);
  std::vector<std::string> bans;
  for (const cluster_status::instance& each : status.instances)
    if (each.state == "banned")
      bans.push_back(
          fmt::format("{} on {} ({}): {}", each.service, each.node, each.device, each.reason));
  return text + list("BANS", bans) + list("PROBLEMS", status.problems);
}

} // namespace troupe::cli
