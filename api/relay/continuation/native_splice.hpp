#pragma once

#include "api/relay/chat_bridge.hpp"
#include "api/relay/continuation/sent_reply.hpp"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe {

/// Lets a `chat_bridge` write the rest of a stream of /v1/messages or /v1/responses that an engine
/// began itself. The bridge is first given what was sent, unseen by the client; its later events
/// then need only the engine's ids and numbers.
class native_splice {
public:
  native_splice(const sent_reply& sent, chat_bridge& bridge);

  /// Whether the bridge has come to the same parts as the engine, and is within the same last one.
  [[nodiscard]] bool fits() const { return fits_; }
  /// Takes the bridge's next events, and returns them as the client is to see them.
  std::string translate(std::string_view events);

private:
  /// Each id of the bridge's and the engine's id for the same thing, as JSON.
  std::vector<std::pair<std::string, std::string>> ids_;
  /// The end of a thought that the bridge has closed and the engine has not.
  std::string owed_;
  std::uint64_t next_number_;
  bool fits_ = false;
};

} // namespace troupe
