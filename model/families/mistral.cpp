#include "model/families/family.hpp"

namespace troupe::families {

static decoder_config read_mistral(const json_fields& file) {
  decoder_config config = read_dense_decoder(file, {.context = 131072, .kv_heads = 8});
  read_windows(file, config);
  return config;
}

const family mistral{.model_type = "mistral",
                     .architecture = "MistralForCausalLM",
                     .read = read_mistral,
                     .keeps_tokenizer_json = true};

} // namespace troupe::families
