#include "model/families/family.hpp"

namespace troupe::families {

static decoder_config read_qwen2(const json_fields& file) {
  decoder_config config = read_dense_decoder(file, {.context = 32768, .kv_heads = 32});
  config.qkv_bias = true;
  config.output_bias = false;
  if (file.flag("use_sliding_window", false))
    read_windows(file, config, file.real("max_window_layers", 28));
  return config;
}

const family qwen2{.model_type = "qwen2",
                   .architecture = "Qwen2ForCausalLM",
                   .read = read_qwen2,
                   .keeps_tokenizer_json = true};

} // namespace troupe::families
