#pragma once

#include "api/relay/continuation/prefill_check.hpp"
#include "messages/replies.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

struct seam_terms {
  bool is_chat = false;
  /// Whether the engine may repeat the prefill in its first delta, as some llama-servers do.
  bool may_echo = false;
  /// Whether the client has asked for usage.
  bool shows_usage = false;
  std::vector<std::string> stop_strings;
  prefill_size size;
};

/// Makes the stream of a prefilled request the rest of the stream that the client has.
class reply_seam {
public:
  reply_seam(sent_reply sent, seam_terms terms);

  /// Takes the data of an event, and returns the events that the client gets for it.
  std::string join(std::string_view data);
  /// Returns the events that end the reply here, without the engine.
  std::string end(std::string_view finish_reason, std::string_view stop_string = {});

  /// Whether `end` has been called, as it is for a stop string that lies across the seam.
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// Whether the engine has taken the rest of an answer for a thought.
  [[nodiscard]] bool is_astray() const { return is_astray_; }
  /// Turns the engine's counts, in which the prefill is prompt, into those of the whole reply.
  [[nodiscard]] token_usage whole_usage(token_usage counted) const;

private:
  /// Returns false if nothing is left of the choice.
  bool edit(boost::json::object& choice);
  void drop_repeats(std::string& thought, std::string& text);
  void watch_for_stops(std::string& text, bool is_last);
  [[nodiscard]] std::string with_whole_usage(std::string data,
                                             const boost::json::value& event) const;

  /// The reply as it was at the seam.
  sent_reply sent_;
  seam_terms terms_;
  /// The deltas that the engine has made since.
  std::uint64_t pieces_ = 0;
  /// The end of the sent text, while a stop string may yet prove to begin in it.
  std::string tail_;
  /// The new text that waits for that to be settled.
  std::string held_;
  /// The stop string that did begin there.
  std::string stop_string_;
  bool has_ended_ = false;
  bool is_astray_ = false;
};

} // namespace troupe
