#include "model/formats/gguf/gguf_architectures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace troupe {
namespace {

constexpr auto dense_outer = std::to_array<tensor_rule>({
    {"token_embd.weight", "model.embed_tokens.weight"},
    {"output_norm.weight", "model.norm.weight"},
    {"output.weight", "lm_head.weight"},
});

constexpr auto dense_layer = std::to_array<tensor_rule>({
    {"attn_norm.weight", "input_layernorm.weight"},
    {"attn_q.weight", "self_attn.q_proj.weight", true},
    {"attn_k.weight", "self_attn.k_proj.weight", true},
    {"attn_v.weight", "self_attn.v_proj.weight"},
    {"attn_q.bias", "self_attn.q_proj.bias", true},
    {"attn_k.bias", "self_attn.k_proj.bias", true},
    {"attn_v.bias", "self_attn.v_proj.bias"},
    {"attn_qkv.weight", "self_attn.q_proj.weight", true, stored_rows::queries},
    {"attn_qkv.weight", "self_attn.k_proj.weight", true, stored_rows::keys},
    {"attn_qkv.weight", "self_attn.v_proj.weight", false, stored_rows::values},
    {"attn_qkv.bias", "self_attn.q_proj.bias", true, stored_rows::queries},
    {"attn_qkv.bias", "self_attn.k_proj.bias", true, stored_rows::keys},
    {"attn_qkv.bias", "self_attn.v_proj.bias", false, stored_rows::values},
    {"attn_q_norm.weight", "self_attn.q_norm.weight"},
    {"attn_k_norm.weight", "self_attn.k_norm.weight"},
    {"attn_output.weight", "self_attn.o_proj.weight"},
    {"attn_output.bias", "self_attn.o_proj.bias"},
    {"ffn_norm.weight", "post_attention_layernorm.weight"},
    {"ffn_gate.weight", "mlp.gate_proj.weight"},
    {"ffn_up.weight", "mlp.up_proj.weight"},
    {"ffn_down.weight", "mlp.down_proj.weight"},
});

// Mistral's models are stored as `llama` too, and its family is Llama's with a window.
constexpr auto architectures = std::to_array<gguf_architecture>({
    {.name = "llama",
     .model_type = "mistral",
     .outer_tensors = dense_outer,
     .layer_tensors = dense_layer,
     .interleaves_pairs = true,
     .has_window = true},
    {.name = "mistral3",
     .model_type = "mistral",
     .outer_tensors = dense_outer,
     .layer_tensors = dense_layer,
     .interleaves_pairs = true,
     .has_window = true},
    {.name = "qwen2",
     .model_type = "qwen2",
     .outer_tensors = dense_outer,
     .layer_tensors = dense_layer},
    {.name = "qwen3",
     .model_type = "qwen3",
     .outer_tensors = dense_outer,
     .layer_tensors = dense_layer},
});

constexpr const char* architecture_key = "general.architecture";

void refuse_other_kinds(const gguf_metadata& metadata) {
  const std::string type = metadata.text("general.type", "model");
  const std::string name = metadata.text(architecture_key, "");
  if (type == "mmproj" || name == "clip")
    metadata.refuse_object("is a multimodal projector (mmproj), not a model. Name the model's own "
                           "file, which lies beside it");
  if (type == "adapter" || name == "controlvector")
    metadata.refuse_object("is an adapter (a LoRA or a control vector), not a whole model. Merge a "
                           "LoRA into its base model with llama-export-lora, and serve the result");
  if (type == "imatrix")
    metadata.refuse_object("is an importance matrix (imatrix), which is used to quantise a model. "
                           "Name the model's own file");
  if (name.find("bert") != std::string::npos ||
      metadata.whole(name + ".pooling_type", -1, INT32_MAX) > 0)
    metadata.refuse_object(
        "is a model for embeddings or reranking, which is not supported as GGUF. "
        "If it is a BERT, name the safetensors model that it was made from; or "
        "serve it with llama-server behind --upstream");
}

} // namespace

const gguf_architecture& find_architecture(const gguf_metadata& metadata) {
  refuse_other_kinds(metadata);
  const auto* found = std::ranges::find(architectures, metadata.required_text(architecture_key),
                                        &gguf_architecture::name);
  if (found == architectures.end())
    metadata.refuse(
        architecture_key,
        fmt::format(
            "is not supported; {} are. llama-server can serve this model behind --upstream",
            fmt::join(architectures | std::views::transform(&gguf_architecture::name), ", ")));
  return *found;
}

} // namespace troupe
