#pragma once

#include "actors/instance/job.hpp"

#include <map>

namespace troupe {

/// An instance's part in routes of several stages: what it sends to the others, and what it makes
/// of their traffic. Memory is taken from the first stage to the last, which then tells the first
/// to begin. Rows go down the route, and each token drawn returns to the first stage.
///
/// Every job that it is given has a `split`. It leaves scheduling and removing them to its caller.
class pipeline {
public:
  enum class rows_verdict : std::uint8_t { taken, malformed, too_long };

  /// Both arguments must outlive it.
  pipeline(const engine_limits& limits, std::map<address, instance_traffic>& mail)
      : limits_(limits), mail_(mail) {}

  /// Tells the next stage that the job has its memory here, and where the stages so far can resume.
  void pass_start_on(job& admitted, route_ready offer);
  /// Lets a job begin whose memory has been brought to where the route resumes.
  void take_ready(job& taker, const route_ready& ready);

  /// Passes on the output for the last `tokens` that the job has computed.
  void pass_rows_on(const job& source, std::uint32_t tokens, std::vector<float> made,
                    std::uint64_t step_ns);
  [[nodiscard]] rows_verdict take_rows(job& taker, stage_rows rows);
  /// Gives up the input for the job's next `tokens`, and lets the stage before send more.
  [[nodiscard]] std::vector<float> take_input(job& taker, std::uint32_t tokens);

  void pass_token_back(const job& last);
  /// Returns whether the job has gained the token.
  [[nodiscard]] bool take_token(job& first, token_id token);

  /// Tells the first stage that the reply is complete.
  void pass_end_back(const job& last);
  /// Tells the next stage that the job leaves the route until its reader catches up.
  void pass_pause_on(job& paused);
  /// Tells the next stage that the job has left. The end follows the start, and cannot overtake it.
  void leave(job& leaving);

  /// The stage before or after the job's, if `lost` covers it.
  [[nodiscard]] static address lost_neighbour(const job& part, address lost);

private:
  instance_traffic& to_first(const job& part) { return mail_[part.split->stages.front().instance]; }
  instance_traffic& to_next(const job& part) { return mail_[part.split->next()]; }

  const engine_limits& limits_;
  std::map<address, instance_traffic>& mail_;
  std::uint64_t inputs_ = 0;
};

} // namespace troupe
