#include "api/openai/embeddings.hpp"

#include "api/api_error.hpp"
#include "api/openai/unsupported_fields.hpp"
#include "api/prompt_tokens.hpp"
#include "base/base64.hpp"
#include "messages/encoder_item.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::size_t max_inputs = 2048;
constexpr std::size_t max_request_tokens = 300'000;

constexpr std::string_view langchain_advice =
    "LangChain sends another tokenizer's ids unless it is given check_embedding_ctx_length=False";

/// The text to put before each input. An empty `prompt_name` asks for none.
std::string_view read_prompt(const json_fields& body, const embedding_usage& usage) {
  const auto name = body.text("prompt_name");
  if (name == "")
    return "";
  if (const auto found = usage.prompts.find(std::string(name.value_or("")));
      name && found != usage.prompts.end())
    return found->second;
  std::vector<std::string_view> names;
  for (const auto& [each, text] : usage.prompts)
    if (!text.empty())
      names.emplace_back(each);
  if (name)
    body.refuse("prompt_name", fmt::format("must be one of this model's prompts: {}",
                                           names.empty() ? "it has none"
                                                         : fmt::to_string(fmt::join(names, ", "))));
  // Other APIs choose a prompt by this field, in words that need not be the model's.
  if (body.find("input_type") != nullptr && !names.empty())
    body.refuse("input_type", fmt::format("is not supported; give 'prompt_name' one of: {}",
                                          fmt::join(names, ", ")));
  return usage.default_prompt;
}

/// Turns each input into the item that an encoder takes.
class input_reader {
public:
  input_reader(const json_fields& body, const model_card& card, std::uint32_t context,
               bool truncates)
      : body_(body), card_(card), adds_special_(body.flag("add_special_tokens", true)),
        prompt_(read_prompt(body, card.embedding)), limit_(context), truncates_(truncates) {
    if (!prompt_.empty()) {
      // As sentence-transformers counts them: by the prompt alone, less a closing token.
      const std::vector<token_id> alone = card.tokens.encode(prompt_, adds_special_);
      const bool closed = !alone.empty() && card.tokens.is_special(alone.back());
      prompt_tokens_ = static_cast<std::uint32_t>(alone.size() - (closed ? 1 : 0));
    }
    const auto asked = body.whole("truncate_prompt_tokens", -1, INT32_MAX);
    if (!asked)
      return;
    const auto closing = std::ssize(card.tokens.closing_tokens());
    if (*asked != -1 && *asked <= closing)
      body.refuse("truncate_prompt_tokens",
                  fmt::format("must be above {}, or -1 for the model's limit", closing));
    truncates_ = true;
    if (*asked != -1)
      limit_ = std::min<std::size_t>(limit_, *asked);
  }

  /// Reads one input, which errors call `name`.
  [[nodiscard]] batch_item read(const json::value& input, const std::string& name) const {
    if (!input.is_string() && !input.is_array())
      body_.refuse(name, "must be a string or a list of token ids");
    if (input == "" || input == json::array())
      body_.refuse(name, "must not be empty");
    std::vector<token_id> tokens =
        input.is_string() ? read_text(input.get_string()) : read_ids(input.get_array(), name);
    if (tokens.empty())
      body_.refuse(name, "has no tokens");
    if (tokens.size() > limit_ && !truncates_)
      throw api_error(
          400,
          fmt::format(
              "'{}' has {} tokens, and this model's maximum context length is {}. Shorten it, "
              "send truncate_prompt_tokens to have it cut, or serve the model with --truncate.",
              name,
              tokens.size() > enough() ? fmt::format("over {}", enough())
                                       : fmt::to_string(tokens.size()),
              limit_),
          name, "context_length_exceeded");
    if (tokens.size() > limit_)
      truncate(tokens);
    return {encoder_item_bytes(tokens, card_.embedding.include_prompt,
                               input.is_string() ? prompt_tokens_ : 0),
            static_cast<std::uint32_t>(tokens.size())};
  }

private:
  [[nodiscard]] std::size_t enough() const { return limit_ + cut_margin; }

  [[nodiscard]] std::vector<token_id> read_text(std::string_view text) const {
    if (prompt_.empty())
      return encode_beginning(text, adds_special_, card_.tokens, enough());
    return encode_beginning(std::string(prompt_).append(text), adds_special_, card_.tokens,
                            enough());
  }

  [[nodiscard]] std::vector<token_id> read_ids(const json::array& ids,
                                               const std::string& name) const {
    if (!prompt_.empty() && body_.find("prompt_name") != nullptr)
      body_.refuse("prompt_name", "cannot be used with token ids, which are taken as given");
    std::vector<token_id> tokens;
    tokens.reserve(ids.size());
    for (const json::value& id : ids) {
      if (!id.is_int64() || id.get_int64() < 0 || id.get_int64() >= card_.vocabulary)
        body_.refuse(
            name,
            fmt::format("holds {:.40}, which is not one of this model's token ids, 0 to {}. {}",
                        serialize(id), card_.vocabulary - 1, langchain_advice));
      tokens.push_back(static_cast<token_id>(id.get_int64()));
    }
    if (adds_special_ && !is_framed(tokens))
      body_.refuse(
          name,
          fmt::format(
              "lacks the tokens that this model puts around a text, so its ids may not be this "
              "model's. {}. To have ids taken as given, set 'add_special_tokens' to false",
              langchain_advice));
    return tokens;
  }

  /// Whether they start and end as a text's do, which is the only sign of whose ids they are.
  [[nodiscard]] bool is_framed(std::span<const token_id> tokens) const {
    const std::vector<token_id> frame = card_.tokens.encode("", true);
    const std::vector<token_id>& closing = card_.tokens.closing_tokens();
    return !frame.empty() && tokens.size() >= frame.size() &&
           std::equal(frame.begin(), frame.end() - std::ssize(closing), tokens.begin()) &&
           std::ranges::equal(closing, tokens.last(closing.size()));
  }

  /// Keeps the closing special tokens, as sentence-transformers does.
  void truncate(std::vector<token_id>& tokens) const {
    const std::vector<token_id>& closing = card_.tokens.closing_tokens();
    const bool closed =
        closing.size() < limit_ && std::equal(closing.rbegin(), closing.rend(), tokens.rbegin());
    tokens.resize(limit_);
    if (closed)
      std::ranges::copy_backward(closing, tokens.end());
  }

  const json_fields& body_;
  const model_card& card_;
  bool adds_special_;
  std::string_view prompt_;
  /// The number of a text's tokens that belong to the prompt.
  std::uint32_t prompt_tokens_ = 0;
  std::size_t limit_;
  bool truncates_;
};

struct reply_format {
  std::string model;
  bool base64 = false;
  std::size_t width = 0;
  std::size_t dimensions = 0;
  /// Whether the values that are kept are scaled to length 1.
  bool normalizes = false;
  std::optional<std::string> id;
  std::size_t tokens = 0;
};

reply_format read_format(const json_fields& body, const model_card& card) {
  const std::string_view encoding = body.text("encoding_format").value_or("float");
  if (encoding != "float" && encoding != "base64")
    body.refuse("encoding_format", "must be float or base64");
  const std::uint32_t width = card.embedding_width;
  const auto asked = body.whole("dimensions", 1, width);
  const std::uint32_t usual =
      card.embedding.truncate_dim != 0 ? card.embedding.truncate_dim : width;
  // vLLM's older name for the field is `normalize`.
  const char* key = body.find("use_activation") != nullptr ? "use_activation" : "normalize";
  const std::optional<bool> normalizes = body.flag(key);
  if (normalizes == false && card.embedding.unit_length)
    body.refuse(key, "cannot be false, since this model scales every vector to length 1");
  return {.model = std::string(body.required_text("model")),
          .base64 = encoding == "base64",
          .width = width,
          .dimensions = static_cast<std::size_t>(asked.value_or(usual)),
          // OpenAI's shortened vectors have length 1; those of `truncate_dim` are only cut.
          .normalizes = normalizes.value_or(asked && *asked < width),
          .id = std::optional<std::string>(body.text("request_id"))};
}

class embedding_reply final : public batch_sink {
public:
  embedding_reply(std::shared_ptr<net::http_exchange> client, reply_format format)
      : client_(std::move(client)), format_(std::move(format)) {}

  void finish(std::vector<item_result> results, bool /*fallback*/) override {
    std::string body = R"({"object":"list","data":[)";
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (const item_result& result = results[index];
          !result.failure.empty() || result.bytes.size() != format_.width * sizeof(float)) {
        refuse(index, result);
        return;
      }
      fmt::format_to(std::back_inserter(body),
                     R"({}{{"object":"embedding","index":{},"embedding":)", index == 0 ? "" : ",",
                     index);
      append_vector(results[index].bytes, body);
      body += '}';
    }
    body += ']';
    if (format_.id)
      body += R"(,"id":)" + serialize(json::string("embd-" + *format_.id));
    body += fmt::format(R"(,"model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}}}})",
                        serialize(json::string(format_.model)), format_.tokens);
    client_->respond({200, std::move(body)});
  }

  void fail(const request_failure& failure) override {
    client_->respond(api_error(failure).response());
  }

private:
  void refuse(std::size_t index, const item_result& result) {
    const std::string name = fmt::format("input[{}]", index);
    const std::string message =
        fmt::format("'{}' failed: {}.", name,
                    result.failure.empty() ? "its vector has the wrong length" : result.failure);
    client_->respond(result.invalid ? api_error(400, message, name).response()
                                    : api_error(500, message, "", "internal_error").response());
  }

  void append_vector(std::string_view bytes, std::string& body) const {
    std::vector<float> values(format_.dimensions);
    std::memcpy(values.data(), bytes.data(), std::span(values).size_bytes());
    if (format_.normalizes) {
      const double length =
          std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
      for (float& value : values)
        value = length > 0 ? static_cast<float>(value / length) : value;
    }
    if (format_.base64) {
      body += '"' +
              to_base64(
                  {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()}) +
              '"';
      return;
    }
    fmt::memory_buffer text;
    fmt::format_to(fmt::appender(text), "[{}]", fmt::join(values, ","));
    body.append(text.data(), text.size());
  }

  std::shared_ptr<net::http_exchange> client_;
  reply_format format_;
};

} // namespace

api_action embeddings(api_call& call, const json_fields& body, const served_model& model) {
  const model_card& card = *model.card;
  if (model.kind != service_kind::encoder)
    body.refuse("model", "writes text and makes no embeddings. Troupe makes them with BERT models; "
                         "another engine can serve other kinds behind --upstream");
  refuse_unsupported_embedding_fields(body);
  reply_format format = read_format(body, card);

  const json::value* input = body.find("input");
  if (input == nullptr)
    body.refuse("input", "is required");
  const input_reader reader(body, card, model.context, model.truncates);
  submit_batch batch{.id = call.ticket.id, .label = call.request.label};
  const auto add = [&](const json::value& one, const std::string& name) {
    format.tokens += batch.items.emplace_back(reader.read(one, name)).cost;
    if (format.tokens > max_request_tokens)
      body.refuse("input", fmt::format("must have at most {} tokens in all", max_request_tokens));
  };
  if (const json::array* list = input->if_array();
      list == nullptr || list->empty() || list->front().is_number())
    add(*input, "input");
  else
    for (const json::value& one : body.list("input", max_inputs))
      add(one, fmt::format("input[{}]", batch.items.size()));
  batch.sink = std::make_shared<embedding_reply>(call.client, std::move(format));
  return batch;
}

} // namespace troupe
