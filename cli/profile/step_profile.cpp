#include "cli/profile/step_profile.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace troupe::cli {
namespace {

constexpr double budget_ms = 10'000;
constexpr int fewest_rounds = 3;
constexpr int most_rounds = 25;

/// A step that is timed once in each round.
struct probe {
  forward_pass work;
  step_shape shape;
  std::vector<double> times_ms;
};

/// The same tokens at the start of their sequences, and far into them.
struct attention_probe {
  probe shallow;
  probe deep;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

/// Compares within each round, where the machine had the same speed for both. Never negative.
double extra_ms(const probe& dearer, const probe& cheaper) {
  std::vector<double> differences(dearer.times_ms.size());
  std::ranges::transform(dearer.times_ms, cheaper.times_ms, differences.begin(), std::minus());
  return std::max(median(std::move(differences)), 0.0);
}

double position_ms(const attention_probe& pair, std::uint64_t step_shape::* positions) {
  const std::uint64_t more = pair.deep.shape.*positions - pair.shallow.shape.*positions;
  return more > 0 ? extra_ms(pair.deep, pair.shallow) / static_cast<double>(more) : 0;
}

class profiler {
public:
  explicit profiler(engine& device)
      : device_(device), limits_(device.limits()),
        most_tokens_(std::min(limits_.batch_tokens, limits_.context)),
        most_decodes_(std::min({limits_.batch_size, limits_.pages, most_tokens_})) {
    // Small steps are the commonest, and their times bend the most.
    std::set<std::uint32_t> sizes{1, 2, 3, 4, 6, 8, 12, most_decodes_, most_tokens_};
    for (std::uint64_t size = 16; size < most_tokens_; size *= 2)
      sizes.insert(static_cast<std::uint32_t>(size));
    sizes.erase(sizes.upper_bound(most_tokens_), sizes.end());
    for (const std::uint32_t size : sizes) {
      prompts_.push_back(prompt(size, 0));
      if (size <= most_decodes_)
        decodes_.push_back(decodes(size, 0));
    }

    const std::uint32_t depth = std::min(limits_.context, std::max(1024U, 2 * most_tokens_));
    const std::uint32_t piece = (most_tokens_ + 1) / 2;
    const std::uint32_t streams =
        std::clamp(most_decodes_ / 8, 1U, limits_.pages / pages_for(depth));
    prompt_attention_ = {prompt(piece, 0), prompt(piece, depth - piece)};
    decode_attention_ = {decodes(streams, 0), decodes(streams, depth - 1)};
    write_pages(streams * pages_for(depth));
  }

  /// Returns how long the round took.
  double run_round() {
    double total_ms = 0;
    const auto run = [&](probe& next) {
      total_ms += next.times_ms.emplace_back(time_ms(next.work));
    };
    for (std::size_t i = 0; i < prompts_.size(); ++i) {
      run(prompts_[i]);
      if (i < decodes_.size())
        run(decodes_[i]);
    }
    for (attention_probe* pair : {&prompt_attention_, &decode_attention_}) {
      run(pair->shallow);
      run(pair->deep);
    }
    return total_ms;
  }

  [[nodiscard]] step_time_table fit() const {
    step_time_table table{
        .prefill_position_ms = position_ms(prompt_attention_, &step_shape::prompt_positions),
        .decode_position_ms = position_ms(decode_attention_, &step_shape::decode_positions)};
    const auto attention_ms = [&](const probe& timed) {
      return static_cast<double>(timed.shape.prompt_positions) * table.prefill_position_ms;
    };
    // A prompt needs one row of logits, and decodes need a row each.
    const probe& as_many_tokens = prompts_[decodes_.size() - 1];
    if (most_decodes_ > 1)
      table.mixed_decode_ms =
          (extra_ms(decodes_.back(), as_many_tokens) + attention_ms(as_many_tokens)) /
          (most_decodes_ - 1);

    for (std::size_t i = 0; i < prompts_.size(); ++i) {
      const auto tokens = static_cast<double>(prompts_[i].shape.prompt_tokens);
      const double prompt_ms = median(prompts_[i].times_ms) - attention_ms(prompts_[i]);
      table.tokens.push_back(tokens);
      table.prefill_ms.push_back(prompt_ms);
      table.decode_ms.push_back(i < decodes_.size()
                                    ? median(decodes_[i].times_ms)
                                    : prompt_ms + (tokens - 1) * table.mixed_decode_ms);
    }
    for (std::vector<double>* column : {&table.tokens, &table.prefill_ms, &table.decode_ms}) {
      // Noise must not make more work take less time: the last line goes on for ever.
      std::inclusive_scan(column->begin(), column->end(), column->begin(), std::ranges::max);
      if (column->size() == 1) // One token at a time.
        column->push_back(2 * column->front());
    }
    return table;
  }

private:
  [[nodiscard]] std::uint32_t pages_for(std::uint32_t tokens) const {
    return (tokens - 1) / limits_.page_tokens + 1;
  }

  [[nodiscard]] step_entry entry(std::uint32_t tokens, std::uint32_t position,
                                 std::uint32_t first_page) const {
    step_entry made{.layers = limits_.layers,
                    .position = position,
                    .tokens = std::vector<token_id>(tokens),
                    .pages = std::vector<std::uint32_t>(pages_for(position + tokens)),
                    .samples = true,
                    .sampling = greedy_};
    for (std::uint32_t i = 0; i < tokens; ++i)
      made.tokens[i] = static_cast<token_id>((first_page + i) % limits_.vocabulary);
    std::iota(made.pages.begin(), made.pages.end(), first_page);
    return made;
  }

  [[nodiscard]] probe prompt(std::uint32_t tokens, std::uint32_t position) const {
    probe made{{entry(tokens, position, 0)}};
    made.work.front().prompt_tokens = position + tokens;
    made.shape.add(made.work.front());
    return made;
  }

  [[nodiscard]] probe decodes(std::uint32_t count, std::uint32_t position) const {
    probe made;
    for (std::uint32_t i = 0; i < count; ++i)
      made.shape.add(made.work.emplace_back(entry(1, position, i * pages_for(position + 1))));
    return made;
  }

  /// Memory that was never written is all one page of zeros, which would be too quick to read. One
  /// token in each KV page is enough to give it memory of its own.
  void write_pages(std::uint32_t count) {
    for (std::uint32_t page = 0; page < count;) {
      forward_pass work;
      while (page < count && work.size() < most_decodes_)
        work.emplace_back(entry(1, 0, page++)).samples = false;
      device_.run({work});
    }
  }

  /// Times a step as the device actor does.
  double time_ms(const forward_pass& entries) {
    const step work{entries};
    const instant start = std::chrono::steady_clock::now();
    const duration stated = device_.run(work).time;
    return 1000 *
           to_seconds(stated > duration() ? stated : std::chrono::steady_clock::now() - start);
  }

  engine& device_;
  engine_limits limits_;
  std::uint32_t most_tokens_;
  std::uint32_t most_decodes_;
  std::shared_ptr<const sampling_options> greedy_ =
      std::make_shared<const sampling_options>(sampling_options{.temperature = 0});
  /// The probes come by rising size. The decodes have the sizes of the first prompts.
  std::vector<probe> prompts_;
  std::vector<probe> decodes_;
  attention_probe prompt_attention_;
  attention_probe decode_attention_;
};

} // namespace

step_time_table measure_steps(engine& device,
                              const std::function<void(int done, int rounds)>& progress) {
  profiler steps(device);
  // The first round also pays for whatever starts lazily, which the medians drop.
  const int rounds = static_cast<int>(
      std::clamp<double>(budget_ms / steps.run_round(), fewest_rounds, most_rounds));
  progress(1, rounds);
  for (int done = 2; done <= rounds; ++done) {
    steps.run_round();
    progress(done, rounds);
  }
  return steps.fit();
}

} // namespace troupe::cli
