#pragma once

#include "api/api_error.hpp"

namespace troupe {

/// A call to a user's function, by either way in.
struct function_call {
  std::string service;
  /// Whether the items are bytes, or else JSON. Unset, this only asks whether a service of any
  /// kind can be called.
  std::optional<bool> raw;
  std::vector<std::string> items;
  std::optional<duration> deadline;
};

/// A `function_call` from the program that the node is part of, and where its answer goes.
class direct_request : public batch_sink {
public:
  virtual function_call take_call() = 0;
  /// In place of `finish` or `fail`.
  virtual void refuse(const api_error& error) = 0;
  /// As for an HTTP client, but the events come from the caller's thread.
  virtual void watch(net::reader_events events) = 0;
};

} // namespace troupe
