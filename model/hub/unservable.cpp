#include "model/hub/unservable.hpp"

#include "base/percent_encoding.hpp"
#include "config/gguf_names.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;

bool matches(const std::string& text, const char* pattern, int flags = 0) {
  return fnmatch(pattern, text.c_str(), flags | FNM_EXTMATCH | FNM_CASEFOLD) == 0;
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
     "config.json and model.safetensors, or a GGUF version"},
    {"@(pytorch_model*.bin|*.pt|*.pth|*.ckpt)",
     "its weights are PyTorch pickles, and Troupe reads only safetensors and GGUF. Name a GGUF "
     "version, load the model with transformers and serve the folder that save_pretrained writes, "
     "or serve it with vLLM behind --upstream"},
    {"*.onnx", "it is in ONNX format, and Troupe reads only safetensors and GGUF. Name the model "
               "that it was exported from, or put a server that runs ONNX behind --upstream"},
    {"@(tf_model*.h5|flax_model*.msgpack)",
     "its weights are for TensorFlow or Flax, and Troupe reads only safetensors and GGUF. Name a "
     "version in one of those formats"},
    {"@(openvino_model*|model.bin|*.engine|*.tflite|*.mlmodel|*.llamafile)",
     "it was converted for another runtime, and Troupe reads only safetensors and GGUF. Name the "
     "model that it was made from, or put that runtime's server behind --upstream"},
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

/// The name for what follows the host in a link to a model's page, or to one of its files.
std::string name_in_link(const std::string& link) {
  const fs::path whole = link.substr(0, link.find_first_of("?#"));
  std::vector<std::string> parts;
  for (const fs::path& part : whole.relative_path())
    if (!part.empty())
      parts.push_back(percent_decoded(part.native()));
  if (parts.size() < 2)
    return "owner/model";
  std::string name = parts[0] + "/" + parts[1];
  if (constexpr std::string_view no_tag = ":latest"; name.ends_with(no_tag))
    name.resize(name.size() - no_tag.size());
  const bool has_revision = parts.size() > 3 && matches(parts[2], "@(blob|raw|resolve|tree)");
  if (has_revision && parts[3] != "main")
    name += "@" + parts[3];
  const std::size_t file_start = has_revision ? 4 : 2;
  if (is_gguf_name(parts.back()))
    for (std::size_t i = file_start; i < parts.size(); ++i)
      name += (i == file_start ? ":" : "/") + parts[i];
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' '; }, '?');
  return shell_quoted(name);
}

std::string explain_missing_gguf(const std::string& name) {
  const auto slashes = matches(name, "[./~]*") ? 0 : std::ranges::count(name, '/');
  if (slashes == 0)
    return "there is no such file";
  return slashes == 1
             ? "there is no such file. If it is a model on the hub, add a tag, such as :Q4_K_M"
             : "there is no such file. If it is on the hub, run: troupe serve " +
                   name_in_link(name);
}

} // namespace

std::optional<std::string> explain_name(const std::string& name) {
  for (const std::string_view host : {"huggingface.co/", "hf.co/", "hf://"})
    if (const std::size_t at = name.find(host);
        at != std::string::npos && matches(name.substr(0, at), "?(http?(s)://)?(www.)"))
      return "it is a link to the hub; give the model's name instead: troupe serve " +
             name_in_link(name.substr(at + host.size()));
  if (matches(name, "?(http?(s)://)?(registry.)ollama.@(com|ai)/*") || name.starts_with("ollama:"))
    return "it names a model of Ollama's. Pull it with Ollama, and run `troupe serve --upstream "
           "http://127.0.0.1:11434`; or name a GGUF version on the hub, as owner/model:Q4_K_M";
  if (matches(name, "http?(s)://*.gguf?([?]*)"))
    return "it is a link to a file. Download the file, and give its path";
  if (matches(name, "@(http?(s)://*|[!/]*:[0-9][0-9]+([0-9])?(/v1))"))
    return "it is an address, not a model. To serve the models of an OpenAI-compatible server, "
           "give its URL to --upstream";
  if (is_gguf_name(name) && name.find(':') == std::string::npos)
    return explain_missing_gguf(name);
  if (matches(name, "[a-z0-9_]*([a-z0-9._-])?(/+([a-z0-9._-])):+([a-z0-9._-])") &&
      !matches(name, "*/*:@(?(UD-)@(?(I|T)Q[1-8]|?(B)F16|F32|MXFP4)*|*.gguf)"))
    return fmt::format(
        "it is a name of Ollama's. Run `ollama pull {0}` and `troupe serve --upstream "
        "http://127.0.0.1:11434`, or serve the GGUF file that `ollama show --modelfile {0}` gives "
        "after FROM; or give a Hugging Face name, such as owner/model:Q4_K_M",
        name);
  return std::nullopt;
}

std::string explain_file(const fs::path& file) {
  if (auto format = explain_format({file}))
    return std::move(*format);
  const fs::path folder = fs::absolute(file).parent_path();
  if (fs::exists(folder / "config.json"))
    return "it is one file of a model; name its folder instead: troupe serve " + folder.string();
  if (matches(file, "*.safetensors"))
    return "it holds weights alone. Put the model's config.json and tokenizer files beside it, "
           "call it model.safetensors, and name the folder; or give the model's hub name";
  return "it is a file, but not in GGUF format; name a GGUF file, or the folder that holds "
         "config.json and the weights";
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
    return "its weights are in GGUF format. Choose a file by adding a tag, such as :Q4_K_M";
  if (auto format = explain_format(files))
    return format;
  if (const auto weights = has("*.safetensors"); weights != files.end())
    return fmt::format("it has {}, but a model's weights must be called model.safetensors, or be "
                       "listed in model.safetensors.index.json, and lie beside its config.json",
                       *weights);
  return std::nullopt;
}

} // namespace troupe::hub
