#pragma once

#include "messages/replies.hpp"
#include "messages/totals.hpp"
#include "net/server/http_exchange.hpp"

#include <stdexcept>

namespace troupe {

request_outcome outcome_of_status(unsigned status);

/// A refusal, in the shape that OpenAI's clients read.
struct api_error : std::runtime_error {
  api_error(unsigned http_status, const std::string& message, std::string field = {},
            std::string error_code = {}, duration delay = {});
  explicit api_error(const request_failure& failure);

  /// The JSON object that holds `error`.
  [[nodiscard]] std::string body() const;
  [[nodiscard]] net::outgoing_response response() const;
  [[nodiscard]] request_outcome outcome() const;

  unsigned status;
  std::string param;
  std::string code;
  duration retry_after;
};

} // namespace troupe
