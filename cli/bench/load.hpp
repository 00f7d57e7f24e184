#pragma once

#include "simulator/trace.hpp"

#include <string>
#include <vector>

namespace troupe::cli {

/// A server with the OpenAI API.
struct bench_target {
  /// Up to and including /v1.
  std::string api_url;
  std::string api_key;
  std::string model;
};

struct workload {
  /// In order of arrival. None is sent before its time.
  std::vector<trace_request> requests;
  /// While this many are open, the next waits for one to end, and its times count from then.
  std::size_t concurrency = SIZE_MAX;
  /// Decides the prompts.
  std::uint64_t seed = 0;
};

/// Tokens that arrived together.
struct chunk_record {
  duration time{};
  /// A share of the reply's total, where the server does not count chunk by chunk.
  double tokens = 0;
};

/// What became of one request. Times count from the start of the run.
struct request_record {
  /// When it was due, so that a load generator that falls behind does not flatter the server.
  duration sent{};
  duration ended{};
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
  /// Not empty, unless the request failed.
  std::vector<chunk_record> chunks;
  /// The cause, if it did.
  std::string failure;
};

/// The target's model, or else the first of the server's that writes text. Throws
/// std::runtime_error if the server cannot be reached or refuses the key.
std::string choose_model(const bench_target& target);

/// Sends each request as a streamed, greedy completion of exactly its lengths.
std::vector<request_record> run_load(const bench_target& target, const workload& load);

} // namespace troupe::cli
