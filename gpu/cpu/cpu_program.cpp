#include "gpu/cpu/cpu_program.hpp"

#include "gpu/cpu/encoder_kernels.hpp"
#include "gpu/cpu/kernels.hpp"
#include "gpu/cpu/packing.hpp"

#include <cmath>

namespace troupe::gpu::cpu {
namespace {

const packed_matrix* weights_of(const operation& op) {
  if (const auto* plain = std::get_if<linear>(&op))
    return &held(plain->weights);
  if (const auto* gated = std::get_if<gated_linear>(&op))
    return &held(gated->weights);
  return nullptr;
}

std::size_t most_scratch_floats(std::span<const operation> operations, std::size_t context) {
  std::size_t most = attention_scratch_floats(context);
  for (const operation& op : operations)
    if (const auto* attention = std::get_if<attend_within>(&op))
      most = std::max(most, scratch_floats(*attention, context));
  return most;
}

/// Does one share of one operation.
struct share_kernel {
  const batch& input;
  share part;
  const packed_matrix* following;
  std::atomic<std::size_t>& next_tile;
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
    multiply({&held(op.in), &held(op.weights),
              op.bias != nullptr ? held(op.bias).values.data() : nullptr,
              op.accumulate ? product_result::accumulate : product_result::store, &held(op.out),
              following},
             input.rows, part);
  }

  void operator()(const gated_linear& op) const {
    multiply(
        {&held(op.in), &held(op.weights), nullptr, product_result::gate, &held(op.out), following},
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

  void operator()(const attend& op) const { attend_tiles(op, input, next_tile, scratch, part); }

  void operator()(const add_positions& op) const { add_positions_share(op, input, part); }
  void operator()(const layer_norm& op) const { layer_norm_share(op, input, part); }
  void operator()(const gelu& op) const { gelu_share(op, input, part); }
  void operator()(const attend_within& op) const { attend_within_share(op, input, scratch, part); }
  void operator()(const pool& op) const { pool_share(op, input, part); }
};

class cpu_program final : public program {
public:
  cpu_program(std::vector<operation> operations, const batch_limits& limits, thread_team& team)
      : operations_(std::move(operations)), following_(operations_.size()),
        next_tiles_(operations_.size()),
        scratch_(team.size(), most_scratch_floats(operations_, limits.context)), team_(team) {
    for (std::size_t i = operations_.size() - 1; i > 0; --i) {
      const packed_matrix* weights = weights_of(operations_[i]);
      following_[i - 1] = weights != nullptr ? weights : following_[i];
    }
  }

  void run(const batch& input) override {
    for (auto& next_tile : next_tiles_)
      next_tile.store(0, std::memory_order_relaxed);
    team_.run(operations_.size(), [&](std::size_t i, share part) {
      std::visit(share_kernel{input, part, following_[i], next_tiles_[i], scratch_.row(part.index)},
                 operations_[i]);
    });
  }

private:
  std::vector<operation> operations_;
  std::vector<const packed_matrix*> following_;
  std::vector<std::atomic<std::size_t>> next_tiles_;
  host_buffer scratch_;
  thread_team& team_;
};

} // namespace

std::unique_ptr<program> make_program(std::vector<operation> operations, const batch_limits& limits,
                                      thread_team& team) {
  return std::make_unique<cpu_program>(std::move(operations), limits, team);
}

} // namespace troupe::gpu::cpu
