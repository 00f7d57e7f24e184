#pragma once

#include "api/direct_request.hpp"
#include "api/directory.hpp"
#include "messages/replies.hpp"
#include "net/server/http_exchange.hpp"

#include <random>
#include <variant>

namespace troupe {

/// Maps HTTP requests onto the node's services.
class router {
public:
  struct answered {};
  /// The caller refreshes the directory's records and totals, then calls `answer_report`.
  struct wants_report {
    bool as_metrics = false;
  };
  struct wants_generation {
    std::string service;
    submit_request submission;
  };
  struct wants_relay {
    std::string service;
    submit_relay submission;
  };
  struct wants_batch {
    std::string service;
    submit_batch submission;
  };
  using outcome = std::variant<answered, wants_report, wants_generation, wants_relay, wants_batch>;

  /// Request ids start above `last_id`; `seed` gives seeds to requests that have none.
  router(request_id last_id, std::uint64_t seed) : last_id_(last_id), random_(seed) {}

  [[nodiscard]] directory& known() { return known_; }

  /// A fault in the request is answered here.
  outcome route(net::incoming_request request, const std::shared_ptr<net::http_exchange>& client);
  std::optional<wants_batch> route(const std::shared_ptr<direct_request>& caller);
  void answer_report(wants_report wanted, net::http_exchange& client) const;

  /// A copy that may route one request on another thread. It is then given to `join`.
  [[nodiscard]] router fork();
  void join(const router& forked);

private:
  outcome get(std::string_view path, net::http_exchange& client) const;
  outcome post(net::incoming_request& request, const std::shared_ptr<net::http_exchange>& client);
  wants_batch call_function(net::incoming_request& request,
                            const std::shared_ptr<net::http_exchange>& client);

  void refuse(const net::incoming_request& request, const api_error& error,
              net::http_exchange& client);

  [[nodiscard]] bool is_for_upstream(const net::incoming_request& request) const;

  directory known_;
  /// The service that the request in hand has named, if it has got that far.
  std::string named_;
  std::optional<request_outcome> refused_;
  request_id last_id_;
  std::mt19937_64 random_;
};

} // namespace troupe
