#pragma once

#include <boost/json/value.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// A block of /v1/messages, or an item of /v1/responses.
struct reply_part {
  /// The id of an item; empty for a block.
  std::string id;
  /// The type of its deltas, once it has had one.
  std::string delta_type;
  /// Whether the events that end it have begun, and whether the last of them has come.
  bool is_closing = false;
  bool is_closed = false;
};

/// What a client has been sent of a streamed reply, in any of the four protocols that generate
/// text.
struct sent_reply {
  std::string thought;
  std::string text;
  /// The number of deltas that made them.
  std::uint64_t pieces = 0;
  /// Whether it is nothing but a thought and then text, in one choice that has not ended.
  bool is_plain = true;
  std::string id;
  /// These two are known for a completion.
  std::uint64_t created = 0;
  std::string model;
  /// These two are known for the protocols with typed events.
  std::vector<reply_part> parts;
  std::uint64_t typed_events = 0;

  void note(const boost::json::value& event);
};

/// Whether the event is the last of a `reply_part`.
bool closes_part(const boost::json::value& event);

} // namespace troupe
