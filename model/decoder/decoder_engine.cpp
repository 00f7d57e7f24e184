#include "model/decoder/decoder_engine.hpp"

#include "base/ensure.hpp"
#include "model/sampler.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// A row of the batch whose successor is wanted.
struct output_row {
  std::int32_t row;
  const step_entry* entry;
  entry_result* result;
  /// The known successor; null to draw one.
  const token_id* successor;
  /// Of the successor.
  std::uint32_t position;
};

class decoder_engine final : public engine {
public:
  decoder_engine(std::shared_ptr<gpu::backend> device, decoder model, std::uint32_t pages,
                 std::uint32_t context)
      : device_(std::move(device)), model_(std::move(model)), pages_(pages),
        adjuster_(model_.config().vocabulary) {
    model_.allocate_cache(pages, context);
  }

  [[nodiscard]] engine_limits limits() const override {
    return {.layers = model_.layers(),
            .vocabulary = model_.config().vocabulary,
            .context = model_.limits().context,
            .pages = pages_,
            .page_tokens = gpu::page_tokens,
            .batch_size = model_.limits().sequences,
            .batch_tokens = model_.limits().rows};
  }

  step_result run(const step& work) override {
    step_result result{std::vector<entry_result>(work.entries.size())};
    std::map<layer_range, std::vector<std::size_t>> by_range;
    for (std::size_t index = 0; index < work.entries.size(); ++index)
      by_range[work.entries[index].layers].push_back(index);
    for (const auto& [range, members] : by_range)
      run_range(range, members, work, result);
    return result;
  }

private:
  void run_range(layer_range range, std::span<const std::size_t> members, const step& work,
                 step_result& result) {
    const std::size_t width = model_.config().width;
    std::vector<token_id> tokens;
    std::vector<gpu::sequence_slice> slices;
    std::uint32_t rows = 0;
    for (const std::size_t index : members) {
      const step_entry& entry = work.entries[index];
      const auto count = static_cast<std::uint32_t>(
          range.begin == 0 ? entry.tokens.size() : entry.activations.size() / width);
      ensure(count > 0 && rows + count <= model_.limits().rows &&
                 entry.position + count <= model_.limits().context &&
                 entry.position + count <= entry.pages.size() * gpu::page_tokens,
             "an entry fits the batch, the context and its pages");
      if (range.begin == 0)
        tokens.insert(tokens.end(), entry.tokens.begin(), entry.tokens.end());
      else
        device_->write(model_.activations(), rows, entry.activations);
      slices.push_back({rows, count, entry.position, entry.pages});
      rows += count;
    }
    model_.run(range, {rows, tokens, slices});

    std::vector<output_row> outputs;
    for (std::size_t i = 0; i < members.size(); ++i) {
      entry_result& made = result.entries[members[i]];
      if (range.end == model_.config().layers) {
        list_outputs(work.entries[members[i]], slices[i], made, outputs);
      } else {
        made.activations.resize(slices[i].rows * width);
        device_->read(model_.activations(), slices[i].first_row, made.activations);
      }
    }
    // Scoring a prompt wants more rows of logits than there is room for at once.
    const std::size_t room = model_.limits().sequences;
    for (std::size_t done = 0; done < outputs.size(); done += room)
      produce(std::span(outputs).subspan(done, std::min(room, outputs.size() - done)));
  }

  static void list_outputs(const step_entry& entry, const gpu::sequence_slice& slice,
                           entry_result& result, std::vector<output_row>& outputs) {
    const auto wanted =
        static_cast<std::uint32_t>(entry.successors.size() + (entry.samples ? 1 : 0));
    ensure(wanted <= slice.rows, "each successor has a row");
    for (std::uint32_t i = 0; i < wanted; ++i) {
      const std::uint32_t row = slice.rows - wanted + i;
      outputs.push_back({static_cast<std::int32_t>(slice.first_row + row), &entry, &result,
                         i < entry.successors.size() ? &entry.successors[i] : nullptr,
                         slice.position + row + 1});
    }
  }

  void produce(std::span<const output_row> outputs) {
    std::vector<std::int32_t> rows(outputs.size());
    std::ranges::transform(outputs, rows.begin(), &output_row::row);
    gpu::buffer& logits = model_.project(rows);

    std::vector<std::vector<float>> copies(outputs.size());
    std::vector<std::vector<gpu::logit_adjustment>> adjustments(outputs.size());
    std::vector<gpu::draw> draws;
    for (std::uint32_t i = 0; i < outputs.size(); ++i) {
      const step_entry& entry = *outputs[i].entry;
      const sampling_options& options = *entry.sampling;
      if (options.log_probabilities) { // Before the draw, which overwrites them.
        copies[i].resize(model_.config().vocabulary);
        device_->read(logits, i, copies[i]);
      }
      if (outputs[i].successor == nullptr) {
        adjustments[i] = adjuster_.adjustments(options, entry.history, entry.prompt_tokens);
        draws.push_back({i, options.temperature, options.top_k, options.top_p, options.min_p,
                         uniform_at(options.seed, options.choice, outputs[i].position),
                         adjustments[i]});
      }
    }
    std::vector<token_id> drawn(draws.size());
    if (!draws.empty())
      device_->sample(logits, draws, drawn);

    auto next_drawn = drawn.begin();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const output_row& output = outputs[i];
      const token_id token = output.successor != nullptr ? *output.successor : *next_drawn++;
      output.result->tokens.push_back(
          copies[i].empty()
              ? scored_token{token}
              : log_probabilities(copies[i]).score(token, output.entry->sampling->likeliest));
    }
  }

  std::shared_ptr<gpu::backend> device_;
  decoder model_;
  std::uint32_t pages_;
  logit_adjuster adjuster_;
};

} // namespace

std::unique_ptr<engine> make_decoder_engine(std::shared_ptr<gpu::backend> device, decoder model,
                                            std::uint32_t pages, std::uint32_t context) {
  return std::make_unique<decoder_engine>(std::move(device), std::move(model), pages, context);
}

} // namespace troupe
