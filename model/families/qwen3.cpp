#include "model/families/family.hpp"

namespace troupe::families {

static decoder_config read_qwen3(const json_fields& file) {
  decoder_config config =
      read_dense_decoder(file, {.context = 32768, .kv_heads = 32, .head_size = 128});
  config.head_norms = true;
  if (file.flag("use_sliding_window", false))
    read_windows(file, config, file.real("max_window_layers", 28));
  return config;
}

const family qwen3{.model_type = "qwen3", .architecture = "Qwen3ForCausalLM", .read = read_qwen3};

} // namespace troupe::families
