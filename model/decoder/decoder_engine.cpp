#include "model/decoder/decoder_engine.hpp"

#include "base/ensure.hpp"
#include "model/decoder/fresh_pages.hpp"
#include "model/sampler.hpp"
#include "text/model_card.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace troupe {
namespace {

/// The rows [first, first + count) of an entry's `total`.
struct part {
  const step_entry* entry;
  entry_result* result;
  std::uint32_t first;
  std::uint32_t count;
  std::uint32_t total;
};

/// A row of the batch whose successor is wanted.
struct output_row {
  std::int32_t row;
  const step_entry* entry;
  entry_result* result;
  /// The known successor; null to draw one.
  const token_id* successor;
  /// The successor's position.
  std::uint32_t position;
};

class decoder_engine final : public engine {
public:
  decoder_engine(std::shared_ptr<gpu::backend> device, decoder model, const model_card& card,
                 std::uint32_t pages, std::uint32_t context)
      : device_(std::move(device)), model_(std::move(model)), pages_(pages),
        plan_(plan_pages(*device_, model_.config(), model_.layers())), table_(card.layer_table),
        adjuster_(model_.config().vocabulary),
        masks_(card.tokens, model_.config().vocabulary, card.stop_tokens), fresh_(limits()) {
    model_.allocate_cache(pages, context);
  }

  [[nodiscard]] engine_limits limits() const override {
    return {.layers = model_.layers(),
            .vocabulary = model_.config().vocabulary,
            .context = model_.limits().context,
            .pages = pages_,
            .page_tokens = gpu::page_tokens,
            .batch_size = model_.limits().sequences,
            .batch_tokens = model_.limits().rows,
            .width = crossing_width(model_.config()),
            .precision = precision(),
            .page_form = device_->page_form(),
            .page_bytes = plan_.page_bytes,
            .discard_group = device_->discard_group(),
            .groups = plan_.groups,
            .layer_table = table_};
  }

  [[nodiscard]] decoder_memory memory() const { return {model_.weight_bytes(), plan_.page_bytes}; }

  step_result run(const step& work) override {
    fresh_.note(work);
    if (const auto unused = work.discards.empty() ? std::nullopt : fresh_.stop())
      device_->discard_pages(model_.cache(), unused->first, unused->count);
    for (const auto [first, count] : work.discards)
      device_->discard_pages(model_.cache(), first, count);
    const auto* copies = std::get_if<page_copies>(&work.work);
    return copies != nullptr ? copy_pages(*copies) : forward(work.entries());
  }

  bool use_idle_time() override {
    const std::optional<std::uint32_t> page = fresh_.take();
    if (page)
      device_->write_pages(model_.cache(), {&*page, 1}, std::vector<std::byte>(plan_.page_bytes));
    return page.has_value();
  }

private:
  step_result copy_pages(const page_copies& copies) {
    step_result result;
    for (const page_copy& write : copies.writes)
      device_->write_pages(model_.cache(), write.pages, std::as_bytes(std::span(write.bytes)));
    for (const page_copy& read : copies.reads) {
      std::string& bytes = result.read.emplace_back(read.pages.size() * plan_.page_bytes, '\0');
      device_->read_pages(model_.cache(), read.pages, std::as_writable_bytes(std::span(bytes)));
    }
    return result;
  }

  /// A pass may hold more rows than the buffers do, as when a scheduler takes a prompt whole.
  step_result forward(std::span<const step_entry> entries) {
    step_result result{std::vector<entry_result>(entries.size())};
    std::map<layer_range, std::vector<std::size_t>> by_range;
    for (std::size_t index = 0; index < entries.size(); ++index)
      by_range[entries[index].layers].push_back(index);
    const gpu::batch_limits& room = model_.limits();
    for (const auto& [range, members] : by_range) {
      std::vector<part> parts;
      std::uint32_t rows = 0;
      for (const std::size_t index : members) {
        const step_entry& entry = entries[index];
        const std::uint32_t total = rows_of(entry);
        for (std::uint32_t done = 0; done < total;) {
          const std::uint32_t count = std::min(total - done, room.rows - rows);
          parts.push_back({&entry, &result.entries[index], done, count, total});
          done += count;
          rows += count;
          if (rows == room.rows || parts.size() == room.sequences) {
            run_batch(range, std::exchange(parts, {}));
            rows = 0;
          }
        }
      }
      if (!parts.empty())
        run_batch(range, parts);
    }
    return result;
  }

  [[nodiscard]] std::string precision() const {
    const bool int8 = model_.has_int8();
    if (device_->rounds_to_bf16())
      return int8 ? "int8, rounded to bf16" : "rounded to bf16";
    return int8 ? "int8" : "";
  }

  [[nodiscard]] bool needs_tokens(layer_range range) const {
    return range.begin == 0 || model_.config().layer_embedding_width != 0;
  }

  [[nodiscard]] bool has_pages(const step_entry& entry, std::size_t end) const {
    const page_groups& groups = plan_.groups;
    const std::size_t blocks = (end + gpu::page_tokens - 1) / gpu::page_tokens;
    const std::uint32_t first_seen =
        entry.position + 1 - std::min(entry.position + 1, groups.window);
    return entry.pages.size() >= blocks * groups.full_pages &&
           (groups.window_pages == 0 ||
            (entry.first_window_block <= first_seen / gpu::page_tokens &&
             entry.first_window_block + entry.window_pages.size() / groups.window_pages >=
                 blocks)) &&
           entry.state_after.size() >= groups.state_pages &&
           (entry.position == 0 || entry.state_before.size() >= groups.state_pages);
  }

  [[nodiscard]] std::uint32_t rows_of(const step_entry& entry) const {
    const std::size_t rows = entry.layers.begin == 0
                                 ? entry.tokens.size()
                                 : entry.activations.size() / crossing_width(model_.config());
    ensure(rows > 0 && entry.position + rows <= model_.limits().context &&
               (!needs_tokens(entry.layers) || entry.tokens.size() == rows),
           "an entry fits the context, and has a token for each row");
    ensure(has_pages(entry, entry.position + rows), "an entry has the pages that its rows need");
    return static_cast<std::uint32_t>(rows);
  }

  void run_batch(layer_range range, std::span<const part> parts) {
    const std::size_t width = crossing_width(model_.config());
    std::vector<token_id> tokens;
    std::vector<gpu::sequence_slice> slices;
    std::uint32_t rows = 0;
    for (const auto& [entry, result, first, count, total] : parts) {
      if (needs_tokens(range))
        std::copy_n(&entry->tokens[first], count, std::back_inserter(tokens));
      if (range.begin != 0)
        model_.write_activations(
            rows, std::span(entry->activations).subspan(first * width, count * width));
      slices.push_back({rows, count, entry->position + first, entry->pages, entry->window_pages,
                        entry->first_window_block,
                        first == 0 ? entry->state_before : entry->state_after, entry->state_after});
      rows += count;
    }
    const gpu::batch input{rows, tokens, slices};
    model_.run(range, input);

    std::vector<output_row> outputs;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (range.end == model_.config().layer_count()) {
        list_outputs(parts[i], slices[i].first_row, outputs);
      } else {
        std::vector<float>& made = parts[i].result->activations;
        made.resize(parts[i].total * width);
        model_.read_activations(
            slices[i].first_row,
            std::span(made).subspan(parts[i].first * width, parts[i].count * width));
      }
    }
    // Scoring a prompt wants more rows of logits than there is room for at once.
    const std::size_t room = model_.limits().sequences;
    for (std::size_t done = 0; done < outputs.size(); done += room)
      produce(input, std::span(outputs).subspan(done, std::min(room, outputs.size() - done)));
  }

  static void list_outputs(const part& rows, std::uint32_t batch_row,
                           std::vector<output_row>& outputs) {
    const step_entry& entry = *rows.entry;
    const std::size_t wanted = entry.successors.size() + (entry.samples ? 1 : 0);
    ensure(wanted <= rows.total, "each successor has a row");
    const auto first_wanted = static_cast<std::uint32_t>(rows.total - wanted);
    for (std::uint32_t row = std::max(rows.first, first_wanted); row < rows.first + rows.count;
         ++row) {
      const std::size_t successor = row - first_wanted;
      outputs.push_back(
          {static_cast<std::int32_t>(batch_row + row - rows.first), &entry, rows.result,
           successor < entry.successors.size() ? &entry.successors[successor] : nullptr,
           entry.position + row + 1});
    }
  }

  void produce(const gpu::batch& input, std::span<const output_row> outputs) {
    std::vector<std::int32_t> rows(outputs.size());
    std::ranges::transform(outputs, rows.begin(), &output_row::row);
    gpu::buffer& logits = model_.project(input, rows);

    std::vector<std::vector<float>> copies(outputs.size());
    std::vector<std::vector<gpu::logit_adjustment>> adjustments(outputs.size());
    std::vector<std::shared_ptr<const token_mask>> masks(outputs.size());
    std::vector<gpu::draw> draws;
    const auto is_stuck = [&](std::size_t i) {
      return outputs[i].successor == nullptr && !outputs[i].entry->sampling->grammar.empty() &&
             !masks[i];
    };
    for (std::uint32_t i = 0; i < outputs.size(); ++i) {
      const step_entry& entry = *outputs[i].entry;
      const sampling_options& options = *entry.sampling;
      if (options.log_probabilities) { // Before the draw, which overwrites them.
        copies[i].resize(model_.config().vocabulary);
        device_->read(logits, i, copies[i]);
      }
      if (outputs[i].successor == nullptr && !options.grammar.empty())
        masks[i] = allowed_tokens(masks_, entry);
      if (outputs[i].successor == nullptr && !is_stuck(i)) {
        adjustments[i] = adjuster_.adjustments(options, history_of(entry), entry.prompt_tokens);
        draws.push_back({i, options.temperature, options.top_k, options.top_p, options.min_p,
                         uniform_at(options.seed, options.choice, outputs[i].position),
                         adjustments[i], masks[i] ? *masks[i] : std::span<const std::uint32_t>()});
      }
    }
    std::vector<token_id> drawn(draws.size());
    if (!draws.empty())
      device_->sample(logits, draws, drawn);

    auto next_drawn = drawn.begin();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_stuck(i))
        continue;
      const output_row& output = outputs[i];
      const token_id token = output.successor != nullptr ? *output.successor : *next_drawn++;
      output.result->overflowed |=
          token == gpu::no_token ||
          !std::ranges::all_of(copies[i], [](float logit) { return std::isfinite(logit); });
      if (output.result->overflowed)
        continue;
      output.result->tokens.push_back(
          copies[i].empty() ? scored_token{token}
                            : score_token(copies[i], token, output.entry->sampling->top_logprobs));
    }
  }

  std::shared_ptr<gpu::backend> device_;
  decoder model_;
  std::uint32_t pages_;
  page_plan plan_;
  layer_table table_;
  logit_adjuster adjuster_;
  grammar_masks masks_;
  fresh_pages fresh_;
};

} // namespace

std::unique_ptr<engine> make_decoder_engine(std::shared_ptr<gpu::backend> device, decoder model,
                                            const model_card& card, std::uint32_t pages,
                                            std::uint32_t context) {
  return std::make_unique<decoder_engine>(std::move(device), std::move(model), card, pages,
                                          context);
}

decoder_memory memory_of(const engine& made) {
  return dynamic_cast<const decoder_engine&>(made).memory();
}

} // namespace troupe
