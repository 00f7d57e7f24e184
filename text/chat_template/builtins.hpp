#pragma once

#include "text/chat_template/value.hpp"

#include <ctime>

// Filters, tests, methods and global functions.
namespace troupe::jinja {

struct builtin;

/// One use of a builtin. Keyword arguments come last in `arguments`, and `keywords` names them.
struct call {
  workspace& space;
  const builtin& callee;
  value subject; ///< What is filtered or tested, or whose method this is.
  value_span arguments;
  std::span<const std::string> keywords;
  std::time_t now;

  [[nodiscard]] value_span positional() const {
    return arguments.first(arguments.size() - keywords.size());
  }

  [[nodiscard]] const value* keyword(std::string_view name) const;

  /// The argument for one of the callee's parameters, however it was passed.
  [[nodiscard]] value get(std::string_view parameter, const value& fallback = {none{}}) const;
};

struct builtin {
  value (*run)(const call&);
  std::vector<std::string_view> parameters = {};
  std::size_t required = 0; ///< How many of the first parameters have no default.
  bool takes_more = false;  ///< It reads further arguments itself.
};

struct builtin_family {
  std::string_view noun;
  std::map<std::string_view, builtin> members;

  /// The member `name`. Fails if there is none, or if it cannot take such arguments.
  [[nodiscard]] const builtin& resolve(std::string_view name, std::size_t argument_count,
                                       std::span<const std::string> keywords) const;
};

const builtin_family& filters();
const builtin_family& tests();
const builtin_family& methods();
const builtin_family& functions();

/// Calls the member `name` on `subject`, with the arguments of `outer` but the first `skipped`.
value forward_call(const call& outer, const builtin_family& family, std::string_view name,
                   const value& subject, std::size_t skipped);

} // namespace troupe::jinja
