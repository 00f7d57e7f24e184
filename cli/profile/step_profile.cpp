#include "cli/profile/step_profile.hpp"

#include "actors/device/trial_entry.hpp"
#include "cli/profile/median.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace troupe::cli {
namespace {

constexpr double budget_ms = 10'000;
constexpr int fewest_rounds = 3;
constexpr int most_rounds = 25;
constexpr double outlier_ratio = 1.5;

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

/// A queue feels the mean, short interruptions included. But a time far above the median is of a
/// lazy start or of another program, and a few rounds cannot tell how common that is.
double usual_ms(const probe& timed) {
  std::vector<double> times = timed.times_ms;
  const double limit = outlier_ratio * median(times);
  std::erase_if(times, [limit](double time) { return time > limit; });
  return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

/// Compares within each round, where the machine had the same speed for both. Never negative.
double extra_ms(const probe& dearer, const probe& cheaper) {
  std::vector<double> differences(dearer.times_ms.size());
  std::ranges::transform(dearer.times_ms, cheaper.times_ms, differences.begin(), std::minus());
  return std::max(median(std::move(differences)), 0.0);
}

double position_ms(const attention_probe& pair, double step_shape::* positions) {
  const double more = pair.deep.shape.*positions - pair.shallow.shape.*positions;
  return more > 0 ? extra_ms(pair.deep, pair.shallow) / more : 0;
}

class profiler {
public:
  explicit profiler(engine& device)
      : device_(device), limits_(device.limits()),
        most_tokens_(std::min(limits_.batch_tokens, limits_.context)),
        most_decodes_(std::min(limits_.batch_size, most_tokens_)) {
    // A trained model's first position is special, and most tokens choose the same experts there.
    const std::uint32_t shallow = std::min(1U, limits_.context - 1);
    const std::uint32_t depth = std::min(limits_.context, std::max(1024U, 2 * most_tokens_));
    const std::uint32_t piece = (most_tokens_ + 1) / 2;
    make_room(1, most_tokens_, 0);
    make_room(1, piece, depth - piece);
    most_decodes_ = make_room(most_decodes_, 1, shallow);
    const std::uint32_t streams = make_room(std::max(most_decodes_ / 8, 1U), 1, depth - 1);

    // Small steps are the commonest, and their times jump where a product takes other tiles.
    std::set<std::uint32_t> sizes{1, 2, 3, 4, 5, 6, 7, 8, 12, most_decodes_, most_tokens_};
    for (std::uint64_t size = 16; size < most_tokens_; size *= 2)
      sizes.insert(static_cast<std::uint32_t>(size));
    sizes.erase(sizes.upper_bound(most_tokens_), sizes.end());
    for (const std::uint32_t size : sizes) {
      prompts_.push_back(prompt(size, 0));
      if (size <= most_decodes_)
        decodes_.push_back(decodes(size, shallow));
    }
    without_logits_ = prompt(1, 0);
    without_logits_.work.front().samples = false;
    prompt_attention_ = {prompt(piece, 0), prompt(piece, depth - piece)};
    decode_attention_ = {decodes(streams, shallow), decodes(streams, depth - 1)};
    write_pages();
  }

  /// Returns how long the round took.
  double run_round() {
    double total_ms = 0;
    const auto run = [&](probe& next) {
      total_ms += next.times_ms.emplace_back(time_ms(next.work));
    };
    run(without_logits_);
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
      return timed.shape.prompt_positions * table.prefill_position_ms +
             timed.shape.decode_positions * table.decode_position_ms;
    };
    // A prompt needs one row of logits, and decodes need a row each.
    const double first_row_ms = extra_ms(prompts_.front(), without_logits_);
    const auto further_rows_ms = [&](std::size_t i) {
      return std::max(0.0, extra_ms(decodes_[i], prompts_[i]) + attention_ms(prompts_[i]) -
                               attention_ms(decodes_[i]));
    };
    const double row_ms = further_rows_ms(decodes_.size() - 1) / std::max(most_decodes_ - 1, 1U);

    for (std::size_t i = 0; i < prompts_.size(); ++i) {
      const auto tokens = static_cast<double>(prompts_[i].shape.prompt_tokens);
      const double prompt_ms = usual_ms(prompts_[i]) - attention_ms(prompts_[i]);
      const bool has_decodes = i < decodes_.size();
      const double rows_ms = has_decodes && i > 0 ? further_rows_ms(i) : (tokens - 1) * row_ms;
      table.tokens.push_back(tokens);
      table.prefill_ms.push_back(prompt_ms);
      table.decode_ms.push_back(has_decodes ? usual_ms(decodes_[i]) - attention_ms(decodes_[i])
                                            : prompt_ms + rows_ms);
      table.logits_ms.push_back(first_row_ms + rows_ms);
    }
    for (std::vector<double>* column :
         {&table.tokens, &table.prefill_ms, &table.decode_ms, &table.logits_ms}) {
      // A step that fills its tiles may beat a smaller one. But the last line goes on for ever, so
      // noise must not make it fall.
      column->back() = std::ranges::max(*column);
      if (column->size() == 1) // One token at a time.
        column->push_back(2 * column->front());
    }
    return table;
  }

private:
  /// Sets pages aside for as many of `count` such entries as the pool holds, and returns how many.
  std::uint32_t make_room(std::uint32_t count, std::uint32_t tokens, std::uint32_t position) {
    const trial_pages each = count_trial_pages(limits_, tokens, position);
    const auto room_for = [&](std::uint32_t entries) {
      return trial_pages{std::max(room_.full, entries * each.full),
                         std::max(room_.window, entries * each.window),
                         std::max(room_.state, entries * each.state)};
    };
    std::uint32_t fitting = 1;
    while (fitting < count && room_for(fitting + 1).total() <= limits_.pages)
      ++fitting;
    room_ = room_for(fitting);
    return fitting;
  }

  /// Entries of one size share no page if their indices differ, until the room is used up.
  [[nodiscard]] step_entry entry(std::uint32_t tokens, std::uint32_t position,
                                 std::uint32_t index) const {
    const trial_pages each = count_trial_pages(limits_, tokens, position);
    trial_pages first = room_.starts();
    for (const auto group : {&trial_pages::full, &trial_pages::window, &trial_pages::state})
      if (each.*group > 0)
        first.*group += index % (room_.*group / each.*group) * each.*group;
    step_entry made = trial_entry(limits_, tokens, position, first, index);
    made.sampling = greedy_;
    return made;
  }

  [[nodiscard]] probe prompt(std::uint32_t tokens, std::uint32_t position) const {
    probe made{{entry(tokens, position, 0)}};
    made.work.front().prompt_tokens = position + tokens;
    made.shape.add(made.work.front(), limits_.groups);
    return made;
  }

  [[nodiscard]] probe decodes(std::uint32_t count, std::uint32_t position) const {
    probe made;
    for (std::uint32_t i = 0; i < count; ++i)
      made.shape.add(made.work.emplace_back(entry(1, position, i)), limits_.groups);
    return made;
  }

  /// Memory that was never written is all one page of zeros, which would be too quick to read. One
  /// token in each block is enough to give it memory of its own.
  void write_pages() {
    const page_groups& groups = limits_.groups;
    const std::uint32_t count =
        std::max({room_.full, room_.window / std::max(groups.window_pages, 1U), most_decodes_});
    for (std::uint32_t index = 0; index < count;) {
      forward_pass work;
      while (index < count && work.size() < most_decodes_)
        work.emplace_back(entry(1, 0, index++)).samples = false;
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
  /// The pages that the probes use.
  trial_pages room_;
  std::shared_ptr<const sampling_options> greedy_ =
      std::make_shared<const sampling_options>(sampling_options{.temperature = 0});
  /// The probes come by rising size. The decodes have the sizes of the first prompts.
  std::vector<probe> prompts_;
  std::vector<probe> decodes_;
  /// The first of the prompts, with no token drawn.
  probe without_logits_;
  attention_probe prompt_attention_;
  attention_probe decode_attention_;
};

} // namespace

step_time_table measure_steps(engine& device,
                              const std::function<void(int done, int rounds)>& progress) {
  profiler steps(device);
  // The first round also pays for whatever starts lazily, which makes it an outlier.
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
