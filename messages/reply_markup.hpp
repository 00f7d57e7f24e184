#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

/// The parts of a chat's reply beside its answer: a thought, and tool calls.
namespace troupe {

/// How a model writes a tool call. docs/tools.md shows each.
enum class call_format : std::uint8_t { hermes, llama, mistral_list, mistral_named };

enum class reasoning : std::uint8_t {
  none,
  /// The reply may begin with a think tag.
  possible,
  /// The prompt has opened the tag.
  begun
};

/// The tags around a thought. They view constants.
struct think_tags {
  std::string_view open = "<think>";
  std::string_view close = "</think>";
};

/// What a chat's reply may hold beside its answer.
struct reply_markup {
  reasoning thought = reasoning::none;
  call_format format = call_format::hermes;
  /// The names of the tools that may be called.
  std::set<std::string, std::less<>> tools;
  /// Unless several calls are allowed, those after the first are dropped.
  bool several_calls = true;
  /// A grammar checks the calls, so that nothing may count as one which it took for text.
  bool calls_are_checked = false;
  think_tags think;

  [[nodiscard]] bool is_plain() const { return thought == reasoning::none && tools.empty(); }
};

struct call_piece {
  /// Counts the calls of one reply.
  std::uint32_t index = 0;
  /// The tool's name is only in the first piece of a call.
  std::string name;
  std::string arguments;

  bool operator==(const call_piece&) const = default;
};

} // namespace troupe
