#include "gpu/reference/reference_backend.hpp"

#include "gpu/weight_blocks.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

namespace troupe::gpu {
namespace {

template <class Kind>
struct table final : Kind {
  table(std::vector<float> initial, std::size_t width)
      : values(std::move(initial)), columns(width) {}
  std::vector<float> values;
  std::size_t columns;
};

template <class Kind>
std::span<const float> row_of(const Kind* resource, std::size_t row = 0) {
  const auto& held = static_cast<const table<Kind>&>(*resource);
  return std::span(held.values).subspan(row * held.columns, held.columns);
}

std::span<float> row_of(buffer* resource, std::size_t row) {
  auto& held = static_cast<table<buffer>&>(*resource);
  return std::span(held.values).subspan(row * held.columns, held.columns);
}

struct plain_cache final : kv_cache {
  plain_cache(const kv_shape& dimensions, std::uint32_t pages)
      : shape(dimensions),
        keys(std::size_t{pages} * page_tokens * shape.layers * shape.kv_heads * shape.head_size),
        values(keys.size()) {}

  [[nodiscard]] std::size_t offset(const sequence_slice& sequence, std::size_t position,
                                   std::size_t layer, std::size_t head) const {
    const std::size_t slot =
        std::size_t{sequence.pages[position / page_tokens]} * page_tokens + position % page_tokens;
    return ((slot * shape.layers + layer) * shape.kv_heads + head) * shape.head_size;
  }

  /// The keys that a page holds, and likewise the values.
  [[nodiscard]] std::size_t page_floats() const {
    return std::size_t{page_tokens} * shape.layers * shape.kv_heads * shape.head_size;
  }

  kv_shape shape;
  std::vector<float> keys;
  std::vector<float> values;
};

double dot(std::span<const float> left, const float* right) {
  return std::inner_product(left.begin(), left.end(), right, 0.0, std::plus<>(),
                            std::multiplies<double>());
}

void normalise(std::span<const float> in, std::span<const float> scale, float epsilon,
               std::span<float> out) {
  const double root = std::sqrt(dot(in, in.data()) / static_cast<double>(in.size()) + epsilon);
  for (std::size_t i = 0; i < in.size(); ++i)
    out[i] = static_cast<float>(in[i] / root * scale[i]);
}

/// The values, each weighed by the softmax of its key's score.
void weigh_values(std::span<const float> query, std::span<const float* const> keys,
                  std::span<const float* const> values, std::span<float> out) {
  std::vector<double> scores;
  for (const float* key : keys)
    scores.push_back(dot(query, key) / std::sqrt(query.size()));
  const double highest = std::ranges::max(scores);
  for (double& score : scores)
    score = std::exp(score - highest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (std::size_t i = 0; i < out.size(); ++i) {
    double sum = 0;
    for (std::size_t seen = 0; seen < scores.size(); ++seen)
      sum += scores[seen] * values[seen][i];
    out[i] = static_cast<float>(sum / total);
  }
}

/// Applies an operation to one row.
struct row_kernel {
  const batch& input;
  std::size_t row;

  [[nodiscard]] const sequence_slice& sequence() const {
    return *std::ranges::find_if(input.sequences, [this](const sequence_slice& slice) {
      return row < slice.first_row + slice.rows;
    });
  }

  [[nodiscard]] std::size_t position() const {
    return sequence().position + (row - sequence().first_row);
  }

  void operator()(const embed& op) const {
    std::ranges::copy(row_of(op.table, input.indices[row]), row_of(op.out, row).begin());
  }

  void operator()(const gather_rows& op) const {
    std::ranges::copy(row_of(op.in, input.indices[row]), row_of(op.out, row).begin());
  }

  void operator()(const rms_norm& op) const {
    normalise(row_of(op.in, row), row_of(op.scale), op.epsilon, row_of(op.out, row));
  }

  void operator()(const linear& op) const {
    const auto out = row_of(op.out, row);
    for (std::size_t i = 0; i < out.size(); ++i)
      out[i] = static_cast<float>(dot(row_of(op.in, row), row_of(op.weights, i).data()) +
                                  (op.bias != nullptr ? row_of(op.bias)[i] : 0) +
                                  (op.accumulate ? out[i] : 0));
  }

  void operator()(const gated_linear& op) const {
    const auto out = row_of(op.out, row);
    for (std::size_t i = 0; i < out.size(); ++i) {
      const double gate = dot(row_of(op.in, row), row_of(op.weights, i).data());
      const double up = dot(row_of(op.in, row), row_of(op.weights, out.size() + i).data());
      out[i] = static_cast<float>(gate / (1 + std::exp(-gate)) * up);
    }
  }

  void operator()(const rotary_angles& op) const {
    const auto frequencies = row_of(op.frequencies);
    const auto out = row_of(op.out, row);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      const float angle = static_cast<float>(position()) * frequencies[i];
      out[i] = std::cos(angle);
      out[frequencies.size() + i] = std::sin(angle);
    }
  }

  void operator()(const rotate_and_store& op) const {
    auto& cache = static_cast<plain_cache&>(*op.cache);
    const std::size_t size = cache.shape.head_size;
    const std::size_t half = size / 2;
    const std::size_t kv_heads = cache.shape.kv_heads;
    const auto angles = row_of(op.angles, row);
    const auto head_at = [&](std::size_t index) {
      return row_of(op.qkv, row).subspan(index * size, size);
    };
    for (std::size_t index = 0; index < op.query_heads + kv_heads; ++index) {
      const auto head = head_at(index);
      if (const parameter* scale = index < op.query_heads ? op.query_scale : op.key_scale)
        normalise(head, row_of(scale), op.epsilon, head);
      for (std::size_t i = 0; i < half; ++i) {
        const double first = head[i];
        const double second = head[half + i];
        head[i] = static_cast<float>(first * angles[i] - second * angles[half + i]);
        head[half + i] = static_cast<float>(second * angles[i] + first * angles[half + i]);
      }
    }
    for (std::size_t head = 0; head < kv_heads; ++head) {
      const std::size_t offset = cache.offset(sequence(), position(), op.layer, head);
      std::ranges::copy(head_at(op.query_heads + head), &cache.keys[offset]);
      std::ranges::copy(head_at(op.query_heads + kv_heads + head), &cache.values[offset]);
    }
  }

  void operator()(const attend& op) const {
    const auto& cache = static_cast<const plain_cache&>(*op.cache);
    const std::size_t size = cache.shape.head_size;
    const std::size_t end = position() + 1;
    const std::size_t begin = op.window != 0 && end > op.window ? end - op.window : 0;
    for (std::size_t head = 0; head < op.query_heads; ++head) {
      const auto query = row_of(op.qkv, row).subspan(head * size, size);
      const std::size_t kv_head = head / (op.query_heads / cache.shape.kv_heads);
      std::vector<const float*> keys;
      std::vector<const float*> values;
      for (std::size_t seen = begin; seen < end; ++seen) {
        const std::size_t offset = cache.offset(sequence(), seen, op.layer, kv_head);
        keys.push_back(&cache.keys[offset]);
        values.push_back(&cache.values[offset]);
      }
      weigh_values(query, keys, values, row_of(op.out, row).subspan(head * size, size));
    }
  }

  void operator()(const add_positions& op) const {
    const auto out = row_of(op.out, row);
    std::ranges::transform(out, row_of(op.table, position()), out.begin(), std::plus<>());
  }

  void operator()(const layer_norm& op) const {
    const auto values = row_of(op.values, row);
    const double mean =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    for (float& value : values)
      value = static_cast<float>(value - mean);
    normalise(values, row_of(op.scale), op.epsilon, values);
    std::ranges::transform(values, row_of(op.bias), values.begin(), std::plus<>());
  }

  void operator()(const gelu& op) const {
    for (float& value : row_of(op.values, row))
      value = static_cast<float>(value * (1 + std::erf(value / std::sqrt(2.0))) / 2);
  }

  void operator()(const attend_within& op) const {
    const auto out = row_of(op.out, row);
    const std::size_t size = out.size() / op.heads;
    for (std::size_t column = 0; column < out.size(); column += size) {
      std::vector<const float*> keys;
      std::vector<const float*> values;
      for (std::size_t seen = 0; seen < sequence().rows; ++seen) {
        keys.push_back(&row_of(op.qkv, sequence().first_row + seen)[out.size() + column]);
        values.push_back(keys.back() + out.size());
      }
      weigh_values(row_of(op.qkv, row).subspan(column, size), keys, values,
                   out.subspan(column, size));
    }
  }

  /// A sequence's first row does the work.
  void operator()(const pool& op) const {
    if (position() != 0)
      return;
    const auto out = row_of(op.out, &sequence() - input.sequences.data());
    const std::size_t rows = op.how == pooling::mean ? sequence().rows : 1;
    for (std::size_t i = 0; i < out.size(); ++i) {
      double sum = 0;
      for (std::size_t seen = row; seen < row + rows; ++seen)
        sum += row_of(op.in, seen)[i];
      out[i] = static_cast<float>(sum / static_cast<double>(rows));
    }
  }
};

class reference_program final : public program {
public:
  explicit reference_program(std::vector<operation> operations)
      : operations_(std::move(operations)) {}

  void run(const batch& input) override {
    for (const operation& op : operations_)
      for (std::size_t row = 0; row < input.rows; ++row)
        std::visit(row_kernel{input, row}, op);
  }

private:
  std::vector<operation> operations_;
};

/// The lightest weight that the filters keep.
double lightest_kept(std::vector<double> weights, const draw& how) {
  std::ranges::sort(weights, std::greater<>());
  if (how.top_k != 0 && how.top_k < weights.size())
    std::erase_if(weights, [kth = weights[how.top_k - 1]](double weight) { return weight < kth; });
  std::vector<double> running(weights.size());
  std::partial_sum(weights.begin(), weights.end(), running.begin());
  const auto enough = std::ranges::lower_bound(running, how.top_p * running.back());
  return std::max<double>(weights[enough - running.begin()], how.min_p);
}

token_id choose(std::span<float> logits, const draw& how) {
  for (const auto& [token, penalty, offset] : how.adjustments)
    logits[token] =
        (logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty) + offset;
  for (std::size_t token = 0; token < logits.size() && !how.allowed.empty(); ++token)
    if ((how.allowed[token / 32] >> (token % 32) & 1) == 0)
      logits[token] = -HUGE_VALF;
  const auto highest = std::ranges::max_element(logits);
  const auto best = static_cast<token_id>(highest - logits.begin());
  if (!std::isfinite(*highest))
    return no_token;
  if (how.temperature == 0)
    return best;
  std::vector<double> weights;
  for (const double logit : logits)
    weights.push_back(std::exp((logit - *highest) / how.temperature));
  const double lightest = lightest_kept(weights, how);
  std::ranges::replace_if(weights, [&](double weight) { return weight < lightest; }, 0.0);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  return static_cast<token_id>(std::ranges::upper_bound(weights, how.uniform * weights.back()) -
                               weights.begin());
}

class reference_backend final : public backend {
public:
  [[nodiscard]] std::string name() const override { return "reference"; }
  [[nodiscard]] std::string description() const override { return "plain loops"; }
  [[nodiscard]] std::uint64_t free_memory() const override {
    return std::numeric_limits<std::uint64_t>::max();
  }
  [[nodiscard]] double weight_bytes(tensor_type) const override { return sizeof(float); }
  [[nodiscard]] std::uint64_t page_bytes(const kv_shape& shape) const override {
    return 2 * sizeof(float) * page_tokens * shape.layers * shape.kv_heads * shape.head_size;
  }
  [[nodiscard]] std::string page_form() const override { return "f32 by token, layer and head"; }

  std::unique_ptr<matrix> load_matrix(std::span<const host_tensor> parts) override {
    std::vector<float> values;
    for (const host_tensor& part : parts)
      std::ranges::copy(to_floats(part), std::back_inserter(values));
    return std::make_unique<table<matrix>>(std::move(values), parts.front().columns);
  }

  std::unique_ptr<matrix> load_gated_matrix(const host_tensor& gate,
                                            const host_tensor& up) override {
    return load_matrix(std::vector{gate, up});
  }

  std::unique_ptr<parameter> load_parameter(std::span<const float> values) override {
    return std::make_unique<table<parameter>>(std::vector(values.begin(), values.end()),
                                              values.size());
  }

  std::unique_ptr<buffer> allocate_buffer(std::size_t rows, std::size_t columns,
                                          buffer_use) override {
    return std::make_unique<table<buffer>>(std::vector<float>(rows * columns), columns);
  }

  std::unique_ptr<kv_cache> allocate_cache(const kv_shape& shape, std::uint32_t pages) override {
    return std::make_unique<plain_cache>(shape, pages);
  }

  std::unique_ptr<program> prepare(std::vector<operation> operations,
                                   const batch_limits&) override {
    return std::make_unique<reference_program>(std::move(operations));
  }

  void write(buffer& to, std::size_t first_row, std::span<const float> values) override {
    std::ranges::copy(values, row_of(&to, first_row).data());
  }

  void read(const buffer& from, std::size_t first_row, std::span<float> values) override {
    std::copy_n(row_of(&from, first_row).data(), values.size(), values.begin());
  }

  void read_pages(const kv_cache& from, std::span<const page_id> pages,
                  std::span<std::byte> bytes) override {
    const auto& cache = static_cast<const plain_cache&>(from);
    const std::size_t size = cache.page_floats() * sizeof(float);
    for (std::size_t i = 0; i < pages.size(); ++i) {
      std::memcpy(&bytes[2 * i * size], &cache.keys[pages[i] * cache.page_floats()], size);
      std::memcpy(&bytes[(2 * i + 1) * size], &cache.values[pages[i] * cache.page_floats()], size);
    }
  }

  void write_pages(kv_cache& to, std::span<const page_id> pages,
                   std::span<const std::byte> bytes) override {
    auto& cache = static_cast<plain_cache&>(to);
    const std::size_t size = cache.page_floats() * sizeof(float);
    for (std::size_t i = 0; i < pages.size(); ++i) {
      std::memcpy(&cache.keys[pages[i] * cache.page_floats()], &bytes[2 * i * size], size);
      std::memcpy(&cache.values[pages[i] * cache.page_floats()], &bytes[(2 * i + 1) * size], size);
    }
  }

  void sample(buffer& logits, std::span<const draw> draws, std::span<token_id> tokens) override {
    for (std::size_t i = 0; i < draws.size(); ++i)
      tokens[i] = choose(row_of(&logits, draws[i].row), draws[i]);
  }
};

} // namespace

std::unique_ptr<backend> make_reference_backend() {
  return std::make_unique<reference_backend>();
}

} // namespace troupe::gpu
