#include "cli/profile/overhead_profile.hpp"

#include "cli/profile/median.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

constexpr duration budget = 4s;
constexpr int fewest_rounds = 3;
constexpr int most_rounds = 9;
/// The lone request comes after a pause, in which threads go to sleep and caches cool.
constexpr trace_request lone_request{.arrival = 100ms, .prompt_tokens = 15, .output_tokens = 16};
constexpr trace_request crowd_request{.prompt_tokens = 1, .output_tokens = 8};
constexpr std::uint32_t largest_crowd = 16;

double to_ms(duration time) {
  return 1000 * to_seconds(time);
}

/// Samples of one kind of load, each the mean over one round's steps of decodes.
class decode_samples {
public:
  /// Leaves out the steps up to the last prompt, which share the machine with arriving requests.
  void add(const std::vector<repeated_step>& steps) {
    duration gaps{};
    duration delays{};
    std::size_t draws = 0;
    double count = 0;
    for (std::size_t i = steps.size() - 1; i > 0 && !steps[i].reads_prompt; --i, ++count) {
      gaps += steps[i].start - steps[i - 1].end;
      delays += steps[i].end - steps[i].start - steps[i].alone;
      draws += steps[i].draws;
    }
    count = std::max(count, 1.0);
    gaps_ms_.push_back(to_ms(gaps) / count);
    delays_ms_.push_back(to_ms(delays) / count);
    draws_.push_back(static_cast<double>(draws) / count);
  }

  /// The gap before a step, and how much longer it takes than alone, which noise may make negative.
  [[nodiscard]] double extra_ms() const {
    return median(gaps_ms_) + std::max(median(delays_ms_), 0.0);
  }
  [[nodiscard]] double draws() const { return median(draws_); }

private:
  std::vector<double> gaps_ms_;
  std::vector<double> delays_ms_;
  std::vector<double> draws_;
};

class overhead_samples {
public:
  void add(const served_load& lone, const served_load& crowd) {
    const request_record& request = lone.requests.front();
    duration extra = request.chunks.front().time - request.sent;
    prompt_steps_ = 0;
    for (const repeated_step& each : lone.steps)
      if (each.reads_prompt) {
        extra -= each.alone;
        ++prompt_steps_;
      }
    first_token_ms_.push_back(to_ms(extra));
    lone_.add(lone.steps);
    crowd_.add(crowd.steps);
  }

  /// A crowd's step has the overhead of a lone request's, and that of its further tokens.
  [[nodiscard]] node_overhead fit() const {
    node_overhead found;
    if (crowd_.draws() >= 2)
      found.token_ms = std::max(crowd_.extra_ms() - lone_.extra_ms(), 0.0) / (crowd_.draws() - 1);
    found.step_ms = std::max(lone_.extra_ms() - found.token_ms, 0.0);
    found.request_ms =
        std::max(median(first_token_ms_) - prompt_steps_ * found.step_ms - found.token_ms, 0.0);
    return found;
  }

private:
  /// How much later the lone request's first token came than its steps alone would have made it.
  std::vector<double> first_token_ms_;
  int prompt_steps_ = 0;
  decode_samples lone_;
  decode_samples crowd_;
};

duration time_taken(const served_load& served) {
  duration total = served.requests.back().ended;
  for (const repeated_step& each : served.steps)
    total += each.alone;
  return total;
}

} // namespace

node_overhead measure_overhead(const engine_limits& limits,
                               const std::function<served_load(const workload&)>& serve) {
  constexpr std::uint32_t longest = lone_request.prompt_tokens + lone_request.output_tokens;
  if (limits.context < longest)
    throw std::runtime_error(fmt::format("that needs a context of {} tokens", longest));
  const std::vector crowd(std::min({largest_crowd, limits.batch_size, limits.batch_tokens}),
                          crowd_request);
  overhead_samples samples;
  duration spent{};
  for (int round = 0; round < fewest_rounds || (round < most_rounds && spent < budget); ++round) {
    // Other prompts in each round find nothing in the prefix cache.
    const auto seed = static_cast<std::uint64_t>(round);
    const served_load alone = serve({.requests = {lone_request}, .seed = seed});
    const served_load together = serve({.requests = crowd, .seed = seed});
    samples.add(alone, together);
    spent += time_taken(alone) + time_taken(together);
  }
  return samples.fit();
}

} // namespace troupe::cli
