#pragma once

#include "base/files.hpp"
#include "gpu/cpu/cpu_backend.hpp"
#include "gpu/cuda/loader.hpp"
#include "model/decoder/decoder_engine.hpp"
#include "model/hub/hub.hpp"
#include "model/model_files.hpp"
#include "tests/support/scratch_folder.hpp"

#include <numeric>

namespace troupe::test {

inline std::filesystem::path tiny_model(const std::string& name) {
  return data_folder() / "models" / name;
}

inline model_files read_folder(const std::filesystem::path& folder) {
  return read_model(*open_model(folder), false);
}

struct engine_options {
  std::optional<layer_range> layers;
  std::shared_ptr<gpu::backend> device = gpu::make_cpu_backend(1);
  std::uint32_t rows = 400;
  quantization quantize = quantization::none;
};

inline constexpr std::uint32_t pages_per_sequence = 20;

/// Room for four sequences of 320 tokens.
inline std::unique_ptr<engine> load_tiny(const model_files& model, const engine_options& how = {}) {
  const layer_range layers = how.layers.value_or(layer_range{0, model.config.layers});
  decoder loaded(
      *how.device, model.config,
      load_decoder_weights(*how.device, model.config, *model.weights, layers, {}, how.quantize),
      {how.rows, 4, 320});
  return make_decoder_engine(how.device, std::move(loaded), *model.card, 4 * pages_per_sequence,
                             320);
}

/// Scores the successors of `tokens[first, last)` against the whole vocabulary, in pages of `slot`.
inline step_entry scoring(const engine& target, const std::vector<token_id>& tokens,
                          std::uint32_t first, std::uint32_t last, std::uint32_t slot = 0) {
  step_entry entry{.layers = target.limits().layers,
                   .position = first,
                   .tokens = {tokens.begin() + first, tokens.begin() + last},
                   .pages = std::vector<std::uint32_t>(pages_per_sequence),
                   .successors = std::vector<token_id>(last - first, 0),
                   .sampling = std::make_shared<sampling_options>(sampling_options{
                       .log_probabilities = true, .top_logprobs = target.limits().vocabulary})};
  std::iota(entry.pages.rbegin(), entry.pages.rend(), slot * pages_per_sequence);
  return entry;
}

inline std::vector<scored_token> score_all(engine& target, const std::vector<token_id>& tokens) {
  const auto size = static_cast<std::uint32_t>(tokens.size());
  return target.run({forward_pass{scoring(target, tokens, 0, size)}}).entries.at(0).tokens;
}

inline std::vector<token_id> some_tokens(std::size_t count, token_id stride = 37) {
  std::vector<token_id> tokens(count);
  for (std::size_t i = 0; i < count; ++i)
    tokens[i] = static_cast<token_id>(i * stride + 11) % 300;
  return tokens;
}

} // namespace troupe::test
