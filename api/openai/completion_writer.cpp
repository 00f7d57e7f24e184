#include "api/openai/completion_writer.hpp"

#include "api/api_error.hpp"
#include "api/openai/log_probability_format.hpp"
#include "base/utf8.hpp"
#include "text/markup/markers.hpp"
#include "text/model_card.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

namespace troupe {
namespace {

std::string quote(std::string_view text) {
  return boost::json::serialize(boost::json::string_view(text));
}

std::string usage_json(const token_usage& usage) {
  return fmt::format(R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached);
}

const char* finish_json(finish_reason reason) {
  constexpr std::array names{"null", R"("stop")", R"("length")", R"("tool_calls")"};
  return names.at(static_cast<std::size_t>(reason));
}

/// The envelopes are written as text, since a stream makes one for every token.
class completion_reply final : public reply_sink {
public:
  completion_reply(std::shared_ptr<net::http_exchange> client, reply_format format,
                   std::shared_ptr<const model_card> card, std::uint64_t serial)
      : client_(std::move(client)), format_(std::move(format)), card_(std::move(card)),
        choices_(std::size_t{format_.prompts} * format_.choices_per_prompt),
        opening_(
            fmt::format(R"({{"id":"{}-{:016x}","object":"{}","created":{},"model":{},"choices":[)",
                        is_chat() ? "chatcmpl" : "cmpl", serial,
                        !is_chat()       ? "text_completion"
                        : format_.stream ? "chat.completion.chunk"
                                         : "chat.completion",
                        std::time(nullptr), quote(format_.model))),
        last_call_(serial) {}

  ~completion_reply() override {
    if (!ended_)
      fail({request_failure::kind::unavailable,
            "The server dropped the request: it is stopping or restarting.",
            std::chrono::seconds(1)});
  }

  bool deliver(const choice_delta& delta, const token_usage& so_far) override {
    if (!format_.stream) {
      gather(delta);
      return true;
    }
    const std::string usage = format_.continuous_usage ? R"(,"usage":)" + usage_json(so_far)
                              : format_.include_usage  ? R"(,"usage":null)"
                                                       : "";
    streaming_ = true;
    const auto event = [&](const choice_delta& part) {
      return fmt::format("data: {}{}]{}{}}}\n\n", opening_, choice_json(part), usage, new_nodes());
    };
    // The Python SDK's accumulator counts the scores in a choice's first chunk twice.
    const bool role_apart = is_chat() && format_.log_probabilities && !choices_[delta.choice].begun;
    const std::string role = role_apart ? event({delta.choice}) : "";
    return client_->stream(role + event(delta), false);
  }

  void served_by(std::span<const std::string> nodes) override {
    if (!format_.names_nodes)
      return;
    for (const std::string& node : nodes)
      if (const boost::json::value name(to_valid_utf8(node)); std::ranges::count(nodes_, name) == 0)
        nodes_.push_back(name);
  }

  void finish(const token_usage& total) override {
    ended_ = true;
    const std::string closing = fmt::format(R"(],"usage":{}{}}})", usage_json(total), new_nodes());
    if (format_.stream) {
      client_->stream((format_.include_usage ? "data: " + opening_ + closing + "\n\n" : "") +
                          "data: [DONE]\n\n",
                      true);
      return;
    }
    std::string body = opening_;
    for (choice_state& choice : choices_)
      body.append(&choice == choices_.data() ? "" : ",")
          .append(choice_json(std::exchange(choice.whole, {})));
    client_->respond({200, body + closing});
  }

  void fail(const request_failure& failure) override {
    ended_ = true;
    // After the headers, only an event can say so: clients take a bare end as success.
    if (streaming_)
      client_->stream(fmt::format("data: {}\n\n", api_error(failure).body()), true);
    else
      client_->respond(api_error(failure).response());
  }

private:
  struct choice_state {
    /// Every delta so far, unless they are streamed.
    choice_delta whole;
    bool begun = false;
    std::ptrdiff_t characters = 0;
    bool has_content = false;
    bool has_calls = false;
  };

  [[nodiscard]] bool is_chat() const { return format_.route == endpoint::chat; }

  /// The field `nodes`, if it has grown since it was last written.
  std::string new_nodes() {
    if (!format_.names_nodes ||
        (format_.stream && std::exchange(nodes_written_, nodes_.size()) == nodes_.size()))
      return "";
    return R"(,"nodes":)" + serialize(nodes_);
  }

  void gather(const choice_delta& delta) {
    choice_delta& whole = choices_[delta.choice].whole;
    whole.choice = delta.choice;
    whole.text += delta.text;
    whole.reasoning += delta.reasoning;
    for (const call_piece& piece : delta.calls) {
      if (piece.name.empty())
        whole.calls.back().arguments += piece.arguments;
      else
        whole.calls.push_back(piece);
    }
    whole.finish = delta.finish;
    if (format_.log_probabilities) {
      std::ranges::copy(delta.prompt_scores, std::back_inserter(whole.prompt_scores));
      std::ranges::copy(delta.tokens, std::back_inserter(whole.tokens));
    }
  }

  std::string choice_json(const choice_delta& delta) {
    choice_state& choice = choices_[delta.choice];
    const bool first = !std::exchange(choice.begun, true);
    const echoed_prompt* echo = first && !format_.echoes.empty()
                                    ? &format_.echoes[delta.choice / format_.choices_per_prompt]
                                    : nullptr;
    std::string content;
    if (!is_chat())
      content = R"("text":)" + quote(echo != nullptr ? echo->text + delta.text : delta.text);
    else if (format_.may_think || format_.may_call)
      content = (format_.stream ? R"("delta":)" : R"("message":)") +
                serialize(message_of(delta, first, choice));
    else if (format_.stream) // The role waits for the first token, so that it is timed honestly.
      content = fmt::format(R"("delta":{{{}"content":{}}})", first ? R"("role":"assistant",)" : "",
                            quote(delta.text));
    else
      content = fmt::format(R"("message":{{"role":"assistant","content":{},"refusal":null}})",
                            quote(delta.text));
    return fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", delta.choice,
                       content, scores_json(delta, echo, choice), finish_json(delta.finish));
  }

  boost::json::object message_of(const choice_delta& delta, bool first, choice_state& choice) {
    const bool last = delta.finish != finish_reason::none;
    choice.has_content |= !delta.text.empty();
    choice.has_calls |= !delta.calls.empty();

    boost::json::object message;
    if (first)
      message["role"] = "assistant";
    // Only a reply that is all calls has null for content.
    if (choice.has_content || !format_.may_call || (last && !choice.has_calls))
      message["content"] = delta.text;
    else if (!format_.stream)
      message["content"] = nullptr;
    if (!format_.stream)
      message["refusal"] = nullptr;
    // Clients know a thought by one name or the other.
    if (!delta.reasoning.empty() && format_.shows_reasoning)
      for (const char* key : {"reasoning_content", "reasoning"})
        message[key] = delta.reasoning;
    if (!delta.calls.empty()) {
      boost::json::array& calls = message["tool_calls"].emplace_array();
      for (const call_piece& piece : delta.calls)
        calls.push_back(call_json(piece));
    }
    return message;
  }

  boost::json::object call_json(const call_piece& piece) {
    boost::json::object call;
    boost::json::object function;
    if (format_.stream)
      call["index"] = piece.index;
    if (!piece.name.empty()) {
      // A long stride, so that the ids of one reply do not look alike to the model.
      call["id"] = call_id(last_call_ += 0x9e3779b97f4a7c15);
      call["type"] = "function";
      function["name"] = piece.name;
    }
    function["arguments"] = piece.arguments;
    call["function"] = std::move(function);
    return call;
  }

  std::string scores_json(const choice_delta& delta, const echoed_prompt* echo,
                          choice_state& choice) const {
    if (!format_.log_probabilities)
      return "null";
    if (is_chat())
      return serialize(chat_log_probabilities(delta.tokens, card_->tokens));
    std::optional<token_id> unscored;
    if (echo != nullptr) {
      unscored = echo->first_token;
      choice.characters = -echo->hidden_characters;
    }
    return serialize(completion_log_probabilities(unscored, delta.prompt_scores, delta.tokens,
                                                  card_->tokens, choice.characters));
  }

  std::shared_ptr<net::http_exchange> client_;
  reply_format format_;
  std::shared_ptr<const model_card> card_;
  std::vector<choice_state> choices_;
  std::string opening_;
  std::uint64_t last_call_;
  boost::json::array nodes_;
  std::size_t nodes_written_ = 0;
  bool streaming_ = false;
  bool ended_ = false;
};

} // namespace

std::shared_ptr<reply_sink> make_completion_reply(std::shared_ptr<net::http_exchange> client,
                                                  reply_format format,
                                                  std::shared_ptr<const model_card> card,
                                                  std::uint64_t serial) {
  return std::make_shared<completion_reply>(std::move(client), std::move(format), std::move(card),
                                            serial);
}

} // namespace troupe
