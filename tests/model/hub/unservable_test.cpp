#include "model/hub/unservable.hpp"

#include "tests/model/hub/mock_hub.hpp"
#include "tests/support/catch.hpp"

namespace troupe::test {
namespace {

TEST_CASE_METHOD(mock_hub, "another tool's name for a model is explained without the hub") {
  const auto [name, advice] = GENERATE(table<std::string, std::string>({
      {"llama3.2:3b", "`ollama pull llama3.2:3b` and `troupe serve --upstream"},
      {"someone/coder:latest", "ollama pull someone/coder:latest"},
      {"qwen3:4b-instruct-2507-q4_K_M", "ollama pull"},
      {"https://ollama.com/library/qwen3", "--upstream http://127.0.0.1:11434"},
      {"hf.co/owner/tiny:Q8_0", "troupe serve owner/tiny:Q8_0"},
      {"owner/tiny/Q4/tiny-Q4_0.gguf", "troupe serve owner/tiny:Q4/tiny-Q4_0.gguf"},
      {"tiny.gguf", "no such file"},
      {"./models/tiny.gguf", "no such file"},
      {"./models:Q4_0", "neither a folder"},
      {"owner/tiny:", "must follow the colon"},
      {"https://example.com/a.gguf?x=1", "Download the file"},
      {"https://huggingface.co/owner/tiny/", "troupe serve owner/tiny"},
      {"hf://owner/tiny", "troupe serve owner/tiny"},
      {"https://huggingface.co/owner/tiny/tree/v2?x=1", "troupe serve owner/tiny@v2"},
      {"https://huggingface.co/owner/tiny/resolve/main/a.gguf?download=true",
       "troupe serve owner/tiny:a.gguf"},
      {"https://huggingface.co/owner/tiny/blob/v2/b/a%20%24x.gguf",
       "troupe serve 'owner/tiny@v2:b/a $x.gguf'"},
      {"http://gpu-1:8000/v1", "its URL to --upstream"},
      {"localhost:11434", "its URL to --upstream"},
  }));
  CHECK_THROWS_WITH(open(name), mentions(advice));
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(mock_hub, "an unknown name may be one of Ollama's") {
  CHECK_THROWS_WITH(open("llama3.2"), mentions("owner/model") && mentions("Ollama"));
  CHECK_THROWS_WITH(open("owner/other"), !mentions("Ollama"));
  CHECK_THROWS_WITH(open("owner/other:Q4_K_M"), mentions("Check the name") && !mentions("Ollama"));
  CHECK_THROWS_WITH(open("owner/other:14b"), mentions("Check the name") && mentions("ollama pull"));
  CHECK_THROWS_WITH(open("hf.co/owner/tiny:latest"), Catch::Matchers::EndsWith("serve owner/tiny"));
}

TEST_CASE_METHOD(mock_hub, "a file in place of a folder is told what it is") {
  const scratch_folder files;
  CHECK_THROWS_WITH(open(files.write("pytorch_model.bin", "")), mentions("save_pretrained"));
  CHECK_THROWS_WITH(open(files.write("model.onnx", "")), mentions("ONNX"));
  CHECK_THROWS_WITH(open(files.write("adapter_model.safetensors", "")), mentions("LoRA"));
  const fs::path lone = files.write("model.safetensors", "");
  CHECK_THROWS_WITH(open(lone), mentions("weights alone"));
  files.write("config.json", "{}");
  CHECK_THROWS_WITH(open(lone), mentions("troupe serve " + files.path().string()));
}

TEST_CASE("a model in another format is known by its files") {
  using names = std::vector<std::string>;
  const auto [files, advice] = GENERATE(table<names, std::string>({
      {names{"config.json", "Q8_0/tiny-00001-of-00002.gguf"}, "adding a tag"},
      {names{"config.json", "onnx/model.onnx", "pytorch_model.bin"}, "save_pretrained"},
      {names{"config.json", "onnx/model_q4.onnx"}, "ONNX"},
      {names{"adapter_config.json", "adapter_model.safetensors"}, "merge_and_unload"},
      {names{"consolidated.safetensors", "params.json"}, "own layout"},
      {names{"config.json", "model.bin"}, "another runtime"},
      {names{"model_index.json", "unet/config.json"}, "diffusers"},
      {names{"config.json", "model-00001-of-00002.safetensors"}, "no model.safetensors.index.json"},
      {names{"config.json", "tuned.safetensors"}, "tuned.safetensors"},
      {names{"model.safetensors"}, "no config.json"},
      {names{"checkpoint-500/config.json"}, "checkpoint-500/"},
      {names{"blobs/1", "refs/main"}, "snapshots/"},
  }));
  CHECK_THAT(hub::explain_files(files).value_or(""), mentions(advice));
}

TEST_CASE_METHOD(mock_hub, "a model's files are listed by the hub, or else by the disk") {
  fetch_weights();
  settings.offline_by = "HF_HUB_OFFLINE";
  CHECK(open()->list() == std::vector<std::string>{"model.safetensors"});
  CHECK(open(folder / "snapshots")->list() == std::vector{first_commit + "/model.safetensors"});
  settings.offline_by.clear();
  CHECK(open()->list() == std::vector<std::string>{"a", "b/c"});
}

} // namespace
} // namespace troupe::test
