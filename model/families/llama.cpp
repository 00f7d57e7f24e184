#include "model/families/family.hpp"

namespace troupe::families {

static decoder_config read_llama(const json_fields& file) {
  return read_dense_decoder(file, {.context = 2048});
}

const family llama{.model_type = "llama", .architecture = "LlamaForCausalLM", .read = read_llama};

} // namespace troupe::families
