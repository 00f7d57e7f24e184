#include "gpu/cpu/cpu_program.hpp"

#include "gpu/cpu/encoder_kernels.hpp"
#include "gpu/cpu/kernels.hpp"
#include "gpu/cpu/packing.hpp"

#include <cmath>

namespace troupe::gpu::cpu {
namespace {

/// Returns a product's input and weights, or two nulls for any other operation.
std::pair<const buffer*, const packed_matrix*> operands_of(const operation& op) {
  if (const auto* plain = std::get_if<linear>(&op))
    return {plain->in, &held(plain->weights)};
  if (const auto* gated = std::get_if<gated_linear>(&op))
    return {gated->in, &held(gated->weights)};
  return {};
}

/// The largest `size(op)` among the operations of one kind.
template <class Kind, class Size>
std::size_t largest(std::span<const operation> operations, Size size) {
  std::size_t most = 0;
  for (const operation& op : operations)
    if (const auto* found = std::get_if<Kind>(&op))
      most = std::max<std::size_t>(most, size(*found));
  return most;
}

std::size_t most_pairs(std::span<const operation> operations) {
  const auto pairs = [](const auto& op) {
    return held(op.weights).paired ? held(op.weights).steps() : 0;
  };
  return std::max(largest<linear>(operations, pairs), largest<gated_linear>(operations, pairs));
}

/// Whether the operation at `index` is a gate whose results only the next one reads, as bf16. It
/// can then round them itself, which saves passing them between the cores twice.
bool rounds_for_next(std::span<const operation> operations, std::size_t index) {
  const auto* gate = std::get_if<gated_linear>(&operations[index]);
  if (gate == nullptr || held(gate->out).use != buffer_use::product_input)
    return false;
  for (std::size_t later = index + 1; later < operations.size(); ++later) {
    const auto [in, weights] = operands_of(operations[later]);
    if (later == index + 1 ? in != gate->out || !weights->paired : in == gate->out)
      return false;
    if (const auto* next = std::get_if<gated_linear>(&operations[later]);
        next != nullptr && next->out == gate->out)
      break;
  }
  return index + 1 < operations.size();
}

/// An operation, then the rounding of the next one's input. Either may be null.
struct phase {
  const operation* op = nullptr;
  const buffer* to_round = nullptr;
  const packed_matrix* following = nullptr;
  bool input_is_rounded = false;
  bool rounds_output = false;
};

/// Does one share of one phase.
struct share_kernel {
  const batch& input;
  share part;
  const phase& step;
  input_group* quantized;
  const host_buffer& rounded;
  attention_scratch& attention;
  float* scratch;

  template <class Action>
  void for_each_row(Action action) const {
    for (std::size_t row = part.first(input.rows); row < part.last(input.rows); ++row)
      action(row);
  }

  template <class Action>
  void for_each_position(Action action) const {
    auto sequence = input.sequences.begin();
    for_each_row([&](std::size_t row) {
      while (row >= sequence->first_row + sequence->rows)
        ++sequence;
      action(row, *sequence, sequence->position + (row - sequence->first_row));
    });
  }

  /// Rounds a product's input as its weights need.
  void round(const host_buffer& in, const packed_matrix& weights) const {
    for_each_row([&](std::size_t row) {
      if (weights.paired)
        round_row(in.row(row), in.columns, rounded.row(row));
      else
        quantize_row(in.row(row), in.columns, quantized + row * weights.groups());
    });
  }

  template <class Product>
  [[nodiscard]] const host_buffer* input_of(const Product& op) const {
    return held(op.weights).paired && !step.input_is_rounded ? &rounded : &held(op.in);
  }

  void operator()(const embed& op) const {
    for_each_row([&](std::size_t row) {
      unpack_row(held(op.table), input.indices[row], held(op.out).row(row));
    });
  }

  void operator()(const gather_rows& op) const {
    for_each_row([&](std::size_t row) {
      std::copy_n(held(op.in).row(input.indices[row]), held(op.in).columns, held(op.out).row(row));
    });
  }

  void operator()(const rms_norm& op) const {
    for_each_row([&](std::size_t row) {
      normalise_row(held(op.in).row(row), held(op.scale).values.data(), op.epsilon,
                    held(op.in).columns, held(op.out).row(row));
    });
  }

  void operator()(const linear& op) const {
    multiply({input_of(op), quantized, &held(op.weights),
              op.bias != nullptr ? held(op.bias).values.data() : nullptr,
              op.accumulate ? product_result::accumulate : product_result::store, &held(op.out),
              step.following},
             input.rows, part);
  }

  void operator()(const gated_linear& op) const {
    multiply({input_of(op), quantized, &held(op.weights), nullptr,
              step.rounds_output ? product_result::rounded_gate : product_result::gate,
              &held(op.out), step.following},
             input.rows, part);
  }

  void operator()(const rotary_angles& op) const {
    const host_parameter& frequencies = held(op.frequencies);
    for_each_position([&](std::size_t row, const sequence_slice&, std::size_t position) {
      float* out = held(op.out).row(row);
      for (std::size_t i = 0; i < frequencies.size; ++i) {
        const float angle = static_cast<float>(position) * frequencies.values[i];
        out[i] = std::cos(angle);
        out[frequencies.size + i] = std::sin(angle);
      }
    });
  }

  void operator()(const rotate_and_store& op) const {
    for_each_position([&](std::size_t row, const sequence_slice& sequence, std::size_t position) {
      rotate_and_store_row(op, row, sequence.pages[position / page_tokens], position % page_tokens);
    });
  }

  void operator()(const attend& op) const { attend_tiles(op, input, attention, part); }

  void operator()(const add_positions& op) const { add_positions_share(op, input, part); }
  void operator()(const layer_norm& op) const { layer_norm_share(op, input, part); }
  void operator()(const gelu& op) const { gelu_share(op, input, part); }
  void operator()(const attend_within& op) const { attend_within_share(op, input, scratch, part); }
  void operator()(const pool& op) const { pool_share(op, input, part); }
};

class cpu_program final : public program {
public:
  cpu_program(std::vector<operation> operations, const batch_limits& limits, thread_team& team)
      : operations_(std::move(operations)), rounded_(limits.rows, most_pairs(operations_)),
        attention_(
            team.size(), limits.context,
            largest<attend>(operations_,
                            [](const attend& op) { return held(op.cache).shape.head_size; })),
        scratch_(team.size(), largest<attend_within>(operations_,
                                                     [&](const auto& op) {
                                                       return scratch_floats(op, limits.context);
                                                     })),
        team_(team) {
    std::size_t groups = 0;
    std::size_t followed = 0;
    for (std::size_t index = 0; index < operations_.size(); ++index) {
      const operation& op = operations_[index];
      const auto [in, weights] = operands_of(op);
      const bool input_is_rounded = index > 0 && phases_.back().rounds_output;
      if (weights != nullptr && !input_is_rounded &&
          (weights->paired || weights->form == weight_form::int8)) {
        // A norm gives each thread the rows that it would round, so nobody waits in between.
        if (phases_.empty() || !std::holds_alternative<rms_norm>(*phases_.back().op))
          phases_.emplace_back();
        phases_.back().to_round = in;
        groups = std::max(groups, weights->paired ? 0 : weights->groups());
      }
      for (; weights != nullptr && followed < phases_.size(); ++followed)
        phases_[followed].following = weights;
      phases_.push_back({.op = &op,
                         .input_is_rounded = input_is_rounded,
                         .rounds_output = rounds_for_next(operations_, index)});
    }
    quantized_.resize(groups * limits.rows);
  }

  void run(const batch& input) override {
    team_.run(phases_.size(), [&](std::size_t index, share part) {
      const phase& step = phases_[index];
      float* scratch = scratch_.row(part.index);
      const share_kernel kernel{input,    part,       step,   quantized_.data(),
                                rounded_, attention_, scratch};
      if (step.op != nullptr)
        std::visit(kernel, *step.op);
      if (step.to_round != nullptr)
        kernel.round(held(step.to_round), *step.following);
    });
  }

private:
  std::vector<operation> operations_;
  std::vector<phase> phases_;
  std::vector<input_group> quantized_;
  host_buffer rounded_;
  attention_scratch attention_;
  host_buffer scratch_;
  thread_team& team_;
};

} // namespace

std::unique_ptr<program> make_program(std::vector<operation> operations, const batch_limits& limits,
                                      thread_team& team) {
  return std::make_unique<cpu_program>(std::move(operations), limits, team);
}

} // namespace troupe::gpu::cpu
