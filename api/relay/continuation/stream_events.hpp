#pragma once

#include "net/event_stream.hpp"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

struct stream_event {
  /// All of the event, with the blank line that ends it.
  std::string_view text;
  /// Its data, which is empty for a comment.
  std::string data;
};

/// Takes whole server-sent events apart.
inline std::vector<stream_event> split_events(std::string_view events) {
  std::vector<stream_event> found;
  net::event_line_reader lines;
  std::string data;
  const char* start = events.begin();
  while (const auto line = lines.take(events)) {
    if (const auto more = net::event_data(*line))
      data.append(data.empty() ? "" : "\n").append(*more);
    else if (line->empty())
      found.push_back(
          {{std::exchange(start, events.begin()), events.begin()}, std::exchange(data, {})});
  }
  return found;
}

/// Writes an event that has only data.
inline std::string data_event(std::string_view data) {
  std::string event = "data: ";
  for (const char next : data)
    event += next == '\n' ? ' ' : next; // Between JSON's tokens, one is as good as the other.
  return event + "\n\n";
}

} // namespace troupe
