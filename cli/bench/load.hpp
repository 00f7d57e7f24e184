#pragma once

#include "simulator/trace.hpp"

#include <string>
#include <vector>

namespace troupe::cli {

/// A server with the OpenAI API.
struct bench_target {
  /// The server's URL, up to and including /v1.
  std::string api_url;
  std::string api_key;
  std::string model;
};

struct workload {
  /// The requests, in order of arrival. None is sent before its time.
  std::vector<trace_request> requests;
  /// While this many are open, the next waits for one to end, and its times count from then.
  std::size_t concurrency = SIZE_MAX;
  /// The seed from which the prompts are drawn.
  std::uint64_t seed = 0;
};

/// Tokens that arrived together.
struct chunk_record {
  duration time{};
  /// Their number, or a share of the reply's total where the server does not count chunk by chunk.
  double tokens = 0;
};

/// What became of one request. Times count from the start of the run.
struct request_record {
  /// When the request was due, so that a load generator which lags does not flatter the server.
  duration sent{};
  duration ended{};
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
  /// The reply's chunks, of which there is at least one unless the request failed.
  std::vector<chunk_record> chunks;
  /// Why the request failed; empty if it did not.
  std::string failure;
};

/// Returns the target's model, or else the first of the server's that writes text. Throws
/// std::runtime_error if the server cannot be reached or refuses the key.
std::string choose_model(const bench_target& target);

/// Sends each request as a streamed, greedy completion of exactly its lengths.
std::vector<request_record> run_load(const bench_target& target, const workload& load);

} // namespace troupe::cli
