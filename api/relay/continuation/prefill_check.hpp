#pragma once

#include "api/relay/continuation/sent_reply.hpp"
#include "messages/engine_identity.hpp"

#include <boost/json/object.hpp>

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// A POST to an engine.
struct upstream_query {
  std::string path;
  std::string body;
};

/// How a prefilled request's prompt differs from the original's.
struct prefill_size {
  /// The tokens of the original prompt, and those that the prefill adds.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t sent_tokens = 0;
  /// White space at the end of the sent text that the prompt lacks, so the engine may write it
  /// again.
  std::string trimmed;
};

/// Asks an engine what prompts it would make of a request and of its prefilled form, and whether
/// the second goes on from the first. An engine's version, flags or template may each close the
/// prefilled message and start a new one, or drop its thought, and the reply would not show that.
class prefill_check {
public:
  prefill_check(engine_kind kind, bool is_chat, boost::json::object original,
                boost::json::object prefilled);

  /// The next question, unless all are answered.
  [[nodiscard]] std::optional<upstream_query> question() const;
  /// Takes the body of that question's answer. Returns false if it is of no use.
  [[nodiscard]] bool take_answer(std::string_view body);
  /// Once all are answered, gives the prefill's size if the engine would go on from `sent`.
  [[nodiscard]] std::optional<prefill_size> verdict(const sent_reply& sent) const;

private:
  struct prompt {
    boost::json::object request;
    std::optional<std::string> text;
    std::optional<boost::json::array> tokens;
  };

  [[nodiscard]] bool wants_text(const prompt& unknown) const;

  engine_kind kind_;
  bool is_chat_;
  /// The original's, and then the prefilled request's.
  std::array<prompt, 2> prompts_;
  std::size_t known_ = 0;
};

} // namespace troupe
