#include "model/hub/unservable.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

bool matches(const std::string& text, const char* pattern, int flags = 0) {
  return fnmatch(pattern, text.c_str(), flags | FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

std::string explain_gguf(std::string_view llama_server_flags) {
  return fmt::format("it is in GGUF format, which Troupe's own engine does not read. Run "
                     "`llama-server {} --port 8001` and `troupe serve --upstream "
                     "http://127.0.0.1:8001`, or name the safetensors model that it was made from",
                     llama_server_flags);
}

struct other_format {
  /// A pattern for a file's name, without its folders.
  const char* pattern;
  const char* explanation;
};

/// A model may come in several formats, so those that are nearest to being served come first.
constexpr std::array<other_format, 7> other_formats{{
    {"adapter_@(config.json|model.*)",
     "it is an adapter (LoRA), not a whole model. Merge it into its base model with PEFT's "
     "merge_and_unload and serve the saved folder, or serve it with vLLM behind --upstream"},
    {"model_index.json", "it is a diffusers pipeline; Troupe serves only text and embeddings"},
    {"consolidated*.@(safetensors|pth)",
     "it is in Meta's or Mistral's own layout. Name the version for transformers, which has "
     "config.json and model.safetensors"},
    {"@(pytorch_model*.bin|*.pt|*.pth|*.ckpt)",
     "its weights are PyTorch pickles, and Troupe reads only safetensors. Load the model with "
     "transformers and serve the folder that save_pretrained writes, or serve it with vLLM behind "
     "--upstream"},
    {"*.onnx", "it is in ONNX format, and Troupe reads only safetensors. Name the model that it "
               "was exported from, or put a server that runs ONNX behind --upstream"},
    {"@(tf_model*.h5|flax_model*.msgpack)",
     "its weights are for TensorFlow or Flax, and Troupe reads only safetensors. Name a version "
     "that has model.safetensors"},
    {"@(openvino_model*|model.bin|*.engine|*.tflite|*.mlmodel|*.llamafile)",
     "it was converted for another runtime, and Troupe reads only safetensors. Name the model "
     "that it was made from, or put that runtime's server behind --upstream"},
}};

bool any_named(const std::vector<std::string>& files, const char* pattern) {
  return std::ranges::any_of(
      files, [&](const std::string& file) { return matches(fs::path(file).filename(), pattern); });
}

std::optional<std::string> explain_format(const std::vector<std::string>& files) {
  for (const auto& [pattern, explanation] : other_formats)
    if (any_named(files, pattern))
      return explanation;
  return std::nullopt;
}

/// `path` is what follows the host in a link to a model's page or to one of its files.
std::string explain_hub_link(const std::string& path) {
  const fs::path whole = path.substr(0, path.find_first_of("?#"));
  std::vector<std::string> parts(whole.begin(), whole.end());
  std::erase(parts, "");
  if (parts.empty())
    return "it is a link to the hub; give a model's name, such as owner/model";
  std::string name = parts.size() > 1 ? parts[0] + "/" + parts[1] : parts[0];
  if (name.find(':') != std::string::npos)
    return explain_gguf("-hf " + name);
  if (matches(parts.back(), "*.gguf"))
    return explain_gguf(fmt::format("-hf {} -hff {}", name, parts.back()));
  if (parts.size() > 3 && parts[3] != "main")
    name += "@" + parts[3];
  return "it is a link to the hub; give the model's name instead: troupe serve " + name;
}

} // namespace

std::optional<std::string> explain_name(const std::string& name) {
  for (const std::string_view host : {"huggingface.co/", "hf.co/", "hf://"})
    if (const std::size_t at = name.find(host);
        at != std::string::npos && matches(name.substr(0, at), "?(http?(s)://)?(www.)"))
      return explain_hub_link(name.substr(at + host.size()));
  if (matches(name, "*.gguf"))
    return explain_gguf("-m FILE");
  if (matches(name, "?(http?(s)://)?(registry.)ollama.@(com|ai)/*") || name.starts_with("ollama:"))
    return "it names a model of Ollama's. Pull it with Ollama, and run `troupe serve --upstream "
           "http://127.0.0.1:11434`";
  if (matches(name, "@(http?(s)://*|[!/]*:[0-9][0-9]+([0-9])?(/v1))"))
    return "it is an address, not a model. To serve the models of an OpenAI-compatible server, "
           "give its URL to --upstream";
  if (matches(name, "[!./]*/*:?(UD-)@(?(I|T)Q[1-8]|?(B)F16|F32|MXFP4)*", FNM_PATHNAME))
    return explain_gguf("-hf " + name);
  if (matches(name, "+([a-z0-9._-])?(/+([a-z0-9._-])):+([a-z0-9._-])"))
    return fmt::format("it is a name of Ollama's, whose models Troupe's own engine does not read. "
                       "Run `ollama pull {}` and `troupe serve --upstream http://127.0.0.1:11434`, "
                       "or give a Hugging Face name: owner/model, or owner/model@revision",
                       name);
  return std::nullopt;
}

std::string explain_file(const fs::path& file) {
  std::string magic(4, '\0'); // Ollama's files have no extension.
  if (fs::is_regular_file(file))
    std::ifstream(file, std::ios::binary).read(magic.data(), std::ssize(magic));
  if (magic == "GGUF" || matches(file, "*.gguf"))
    return explain_gguf("-m " + file.string());
  if (auto format = explain_format({file}))
    return std::move(*format);
  const fs::path folder = fs::absolute(file).parent_path();
  if (fs::exists(folder / "config.json"))
    return "it is one file of a model; name its folder instead: troupe serve " + folder.string();
  if (matches(file, "*.safetensors"))
    return "it holds weights alone. Put the model's config.json and tokenizer files beside it, "
           "call it model.safetensors, and name the folder; or give the model's hub name";
  return "it is a file; name the folder that holds config.json and the weights";
}

std::optional<std::string> explain_files(const std::vector<std::string>& files) {
  const auto has = [&](const char* pattern) {
    return std::ranges::find_if(
        files, [&](const std::string& file) { return matches(file, pattern, FNM_PATHNAME); });
  };
  if (has("refs/*") != files.end())
    return "it is a model's entry in the download cache. Give the model's hub name, or name a "
           "folder under its snapshots/";
  if (has("model?(-*-of-*).safetensors") != files.end())
    return has("config.json") == files.end()
               ? "it has weights but no config.json. Add the config.json and tokenizer files of "
                 "the model that they belong to"
               : "it has shards but no model.safetensors.index.json. Copy that from where the "
                 "shards came";
  if (const auto inner = has("*/config.json");
      inner != files.end() && has("@(config|model_index|adapter_config).json") == files.end())
    return fmt::format("it holds a model in {}/; name that folder, on this machine",
                       fs::path(*inner).parent_path().string());
  if (any_named(files, "*.gguf"))
    return explain_gguf("-m FILE") + " (llama-server takes a hub name after -hf)";
  if (auto format = explain_format(files))
    return format;
  if (const auto weights = has("*.safetensors"); weights != files.end())
    return fmt::format("it has {}, but a model's weights must be called model.safetensors, or be "
                       "listed in model.safetensors.index.json, and lie beside its config.json",
                       *weights);
  return std::nullopt;
}

} // namespace troupe::hub
