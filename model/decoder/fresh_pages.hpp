#pragma once

#include "messages/steps.hpp"

#include <cstdint>
#include <optional>

namespace troupe {

/// Chooses the KV pages to write before they are needed. The system supplies a pool's memory when
/// it is first written, and a step would wait for that. Pages are first used in rising order, so
/// these are a few beyond the highest that any step has used.
class fresh_pages {
public:
  /// It stays ahead by the pages of a long prompt or a busy spell, or by this many bytes if that is
  /// less.
  static constexpr std::uint32_t lead_tokens = 4096;
  static constexpr std::uint64_t lead_bytes = 64 << 20;

  explicit fresh_pages(const engine_limits& limits);

  /// Must be shown every step, so that no page which holds anything is chosen.
  void note(const step& work);
  /// The next page to write, if any is due.
  std::optional<std::uint32_t> take();
  /// Ends the writing for good, since memory has run short. Returns the whole groups that were
  /// written and never used, if there are any.
  std::optional<page_range> stop();

private:
  std::uint64_t pages_;
  std::uint32_t group_;
  std::uint64_t lead_ = 0;
  /// No step has used the pages from `used_` on, and nothing has written those from `written_` on.
  std::uint32_t used_ = 0;
  std::uint32_t written_ = 0;
};

} // namespace troupe
