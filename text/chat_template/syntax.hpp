#pragma once

#include "text/chat_template/operators.hpp"
#include "text/chat_template/value.hpp"

namespace troupe::jinja {

struct builtin;

/// Each comment lists the node's children.
enum class node_kind {
  // Expressions
  constant,
  string,
  variable,
  loop_field,   ///< `loop.index` and the like
  list,         ///< items
  tuple,        ///< items
  dict,         ///< key, value, key, value...
  attribute,    ///< subject
  item,         ///< subject, key
  slice,        ///< subject, start, stop, step
  negation,     ///< operand
  logical_not,  ///< operand
  logical_and,  ///< left, right
  logical_or,   ///< left, right
  operation,    ///< operands; more than two make a chain of comparisons
  conditional,  ///< value if true, condition, value if false
  builtin_call, ///< subject, arguments
  call,         ///< callee, arguments
  capture,      ///< block, whose output is the value
  // Statements
  block,      ///< statements
  output,     ///< expression
  branches,   ///< condition, block, condition, block...
  for_loop,   ///< target, items, condition, body, else block
  assignment, ///< target, expression
  macro,      ///< name, body, then a variable and its default for each parameter
  break_loop,
  continue_loop,
};

enum class loop_field {
  index,
  index0,
  revindex,
  revindex0,
  first,
  last,
  length,
  previtem,
  nextitem
};

struct node {
  node_kind kind;
  int line;
  int height = 1;
  std::vector<node> children;
  std::string text;     ///< Of a string, or the name of a variable or attribute.
  std::size_t slot = 0; ///< Of a variable: equal names have equal slots.
  value constant;       ///< Never a string, which would point into `text`.
  loop_field field = loop_field::index;
  const builtin* callee = nullptr;
  std::vector<std::string> keywords;      ///< The names of the last arguments of a call.
  std::vector<binary_operator> operators; ///< One between each two operands.
};

struct program {
  node body;
  std::map<std::string, std::size_t> slots;
  /// Views of the strings in `body`, in the order of their addresses.
  std::vector<std::string_view> literals;
};

/// Throws template_error, with the line.
program parse(std::string_view source);

} // namespace troupe::jinja
