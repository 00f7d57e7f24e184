#include "gpu/reference/reference_backend.hpp"
#include "model/engine_loader.hpp"
#include "tests/model/model_support.hpp"
#include "tests/support/catch.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_to.hpp>

#include <cstring>
#include <string>

using namespace troupe;
using namespace troupe::test;
namespace json = boost::json;

namespace {

std::filesystem::path tiny_encoder(const std::string& name) {
  return data_folder() / "encoders" / name;
}

std::unique_ptr<engine>
load(const model_files& model, const engine_settings& settings = {},
     const std::shared_ptr<gpu::backend>& device = gpu::make_cpu_backend(1)) {
  const std::vector<engine_request> requests{{"tiny", model, settings}};
  return std::move(load_engines(device, requests).at(0));
}

batch_item item_of(const std::vector<token_id>& tokens) {
  return {std::string(reinterpret_cast<const char*>(tokens.data()), 4 * tokens.size()),
          static_cast<std::uint32_t>(tokens.size())};
}

std::vector<item_result> embed(engine& target, std::vector<batch_item> items) {
  return target.run({std::move(items)}).items;
}

std::vector<float> vector_of(const item_result& result) {
  std::vector<float> values(result.bytes.size() / sizeof(float));
  std::memcpy(values.data(), result.bytes.data(), result.bytes.size());
  return values;
}

/// All the cases go in one step. The tolerance is a share of a vector's largest value.
void check_against_reference(const std::string& name, const std::shared_ptr<gpu::backend>& device,
                             float tolerance) {
  const json::value reference = read_json_file(tiny_encoder(name) / "reference.json");
  const json::array& cases = reference.at("cases").as_array();
  const model_files model = read_folder(tiny_encoder(name));
  const auto encoder = load(model, {}, device);
  CHECK(reference.at("limit") == encoder->limits().context);
  std::vector<batch_item> items;
  for (const json::value& known : cases) {
    const auto ids = value_to<std::vector<token_id>>(known.at("ids"));
    if (known.at("cut") == false)
      CHECK(model.card->tokens.encode(known.at("text").as_string(), true) == ids);
    items.push_back(item_of(ids));
  }
  const std::vector<item_result> results = embed(*encoder, items);
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const auto expected = value_to<std::vector<float>>(cases[index].at("vector"));
    CHECK_THAT(vector_of(results.at(index)),
               Catch::Matchers::Approx(expected).margin(tolerance * std::ranges::max(expected)));
  }
}

/// A copy of the tiny encoder "mean", to change.
struct edited_encoder {
  edited_encoder() {
    copy(tiny_encoder("mean"), folder.path(), std::filesystem::copy_options::recursive);
  }

  /// Adds or replaces the members of the object at `pointer`.
  edited_encoder& set(const std::string& file, std::string_view changes,
                      std::string_view pointer = "") {
    json::value content = read_json_file(folder.path() / file);
    const json::value parsed = json::parse(changes);
    for (const auto& change : parsed.as_object())
      content.at_pointer(pointer).as_object()[change.key()] = change.value();
    folder.write(file, serialize(content));
    return *this;
  }

  [[nodiscard]] model_files read() const { return read_folder(folder.path()); }

  scratch_folder folder;
};

} // namespace

TEST_CASE("each back end gives the tokens and vectors that sentence-transformers gives",
          "[reference]") {
  const std::string name = GENERATE("mean", "cls");
  CAPTURE(name);
  check_against_reference(name, gpu::make_reference_backend(), 2e-5F);
  check_against_reference(name, gpu::make_cpu_backend(2), 2e-5F);
  if (const char* chosen = std::getenv("TROUPE_TEST_DEVICE");
      chosen != nullptr && std::string_view(chosen).starts_with("cuda:"))
    check_against_reference(name, gpu::make_cuda_backend(std::stoi(chosen + 5)), 0.02F);
}

TEST_CASE("a vector is the same bits in any company, batch size and number of threads") {
  const model_files model = read_folder(tiny_encoder("mean"));
  std::vector<batch_item> items;
  for (token_id length = 1; length <= 70; length += 3)
    items.push_back(item_of(some_tokens(length, length)));
  const auto alone = load(model);
  for (const auto& [size, tokens] : {std::pair{64U, 1000U}, {3U, 1000U}, {64U, 20U}}) {
    const auto together = embed(*load(model, {.max_batch_size = size, .max_batch_tokens = tokens},
                                      gpu::make_cpu_backend(3)),
                                items);
    for (std::size_t index = 0; index < items.size(); ++index) {
      REQUIRE(together.at(index).bytes.size() == 40 * sizeof(float));
      REQUIRE(together[index].bytes == embed(*alone, {items[index]}).at(0).bytes);
    }
  }
}

TEST_CASE("a bad item fails alone") {
  const auto encoder = load(read_folder(tiny_encoder("mean")));
  const batch_item good = item_of({2, 17, 3});
  const std::string expected = embed(*encoder, {good}).at(0).bytes;
  for (const auto& [bad, cause] : {std::pair{item_of({2, -1}), "id -1"},
                                   {item_of({333}), "id 333"},
                                   {item_of(some_tokens(71)), "71 tokens"},
                                   {batch_item{}, "one or more"},
                                   {batch_item{"abcde"}, "4 bytes"}}) {
    const auto results = embed(*encoder, {good, bad, good});
    CHECK(results.at(0).bytes == expected);
    CHECK(results.at(2).bytes == expected);
    CHECK(results[1].invalid);
    CHECK_THAT(results[1].failure, mentions(cause));
  }
}

TEST_CASE("an encoder beside a decoder takes no pages, and warms up on a full batch") {
  const std::vector<engine_request> requests{{"vectors",
                                              read_folder(tiny_encoder("mean")),
                                              {.kv_memory = 1ULL << 60, .max_batch_tokens = 64}},
                                             {"chat", read_folder(tiny_model("llama")), {}}};
  const auto engines = load_engines(gpu::make_cpu_backend(1), requests);
  CHECK(engines.at(0)->limits().kind == service_kind::encoder);
  CHECK(engines.at(0)->limits().pages == 0);
  CHECK(engines.at(1)->limits().pages > 0);
  const auto samples = engines[0]->sample_items();
  CHECK(samples.size() * samples.at(0).cost == 64);
  for (const item_result& result : embed(*engines[0], samples))
    CHECK(result.failure.empty());
}

TEST_CASE("the length limit can be moved as far as the weights go") {
  const model_files model = read_folder(tiny_encoder("mean"));
  CHECK(
      embed(*load(model, {.max_context = 100}), {item_of(some_tokens(100))}).at(0).failure.empty());
  CHECK_THROWS_WITH(load(model, {.max_context = 101}), mentions("limit of 100"));
  CHECK(edited_encoder()
            .set("sentence_bert_config.json", R"({"max_seq_length": 512})")
            .read()
            .encoder->context == 100);
}

TEST_CASE("a BERT with no sentence-transformers files is averaged, unless it is a classifier") {
  edited_encoder bare;
  remove(bare.folder.path() / "modules.json");
  const encoder_config config =
      *bare.set("tokenizer_config.json", R"({"model_max_length": 1e30})").read().encoder;
  CHECK(config.pooling == gpu::pooling::mean);
  CHECK_FALSE(config.unit_length);
  CHECK(config.context == 100);
  CHECK_THROWS_WITH(
      bare.set("config.json", R"({"architectures": ["BertForTokenClassification"]})").read(),
      mentions("BertForTokenClassification") && mentions("--upstream"));
}

TEST_CASE("what an encoder does not implement is refused by name, with the way around it") {
  const auto [file, pointer, change, named] =
      GENERATE(table<std::string, std::string, std::string, std::string>({
          {"config.json", "", R"({"model_type": "mpnet"})", "mpnet"},
          {"config.json", "", R"({"hidden_act": "gelu_new"})", "gelu_new"},
          {"config.json", "", R"({"position_embedding_type": "alibi"})", "alibi"},
          {"config.json", "", R"({"is_decoder": true})", "is_decoder"},
          {"modules.json", "/2", R"({"type": "sentence_transformers.models.Dense"})", "Dense"},
          {"modules.json", "/1", R"({"type": "custom.Pooling"})", "custom.Pooling"},
          {"1_Pooling/config.json", "", R"({"pooling_mode_max_tokens": true})", "max_tokens"},
          {"1_Pooling/config.json", "", R"({"pooling_mode_cls_token": true})", "mean_tokens"},
          {"1_Pooling/config.json", "", R"({"pooling_mode": ["cls", "mean"]})", "pooling_mode"},
          {"1_Pooling/config.json", "", R"({"pooling_mode": "lasttoken"})", "lasttoken"},
          {"sentence_bert_config.json", "", R"({"tokenizer_args": {"a": 1}})", "tokenizer_args"},
          {"tokenizer_config.json", "", R"({"truncation_side": "left"})", "truncation_side"},
      }));
  CHECK_THROWS_WITH(edited_encoder().set(file, change, pointer).read(),
                    mentions(named) && mentions("--upstream"));
}

TEST_CASE("an encoder is not quantised, and says so") {
  CHECK_THROWS_WITH(load(read_folder(tiny_encoder("mean")), {.quantize = quantization::int8}),
                    mentions("--quantize"));
}

TEST_CASE("weights that do not match config.json are refused by tensor") {
  CHECK_THROWS_WITH(load(edited_encoder().set("config.json", R"({"num_hidden_layers": 1})").read()),
                    mentions("hold encoder.layer.1."));
  CHECK_THROWS_WITH(load(edited_encoder().set("config.json", R"({"type_vocab_size": 1})").read()),
                    mentions("token_type_embeddings"));
}

TEST_CASE("all that changes an encoder's vectors changes its fingerprint") {
  const std::string plain = edited_encoder().read().card->fingerprint;
  CHECK(plain == read_folder(tiny_encoder("mean")).card->fingerprint);
  for (const auto& [file, change] :
       {std::pair{"1_Pooling/config.json", R"({"pooling_mode": "cls"})"},
        {"1_Pooling/config.json", R"({"include_prompt": false})"},
        {"sentence_bert_config.json", R"({"max_seq_length": 9})"},
        {"tokenizer_config.json", R"({"do_lower_case": false})"}})
    CHECK(edited_encoder().set(file, change).read().card->fingerprint != plain);
  for (const char* usage : {R"({"truncate_dim": 8})", R"({"prompts": {"query": "q: "}})"}) {
    const edited_encoder changed;
    changed.folder.write("config_sentence_transformers.json", usage);
    CHECK(changed.read().card->fingerprint != plain);
  }
}
