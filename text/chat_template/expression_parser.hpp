#pragma once

#include "text/chat_template/lexer.hpp"
#include "text/chat_template/syntax.hpp"

namespace troupe::jinja {

struct builtin_family;

/// Adds a child. Rendering and destruction recurse, so a tree's height is limited.
void adopt(node& parent, node child);

/// Holds a position in the tokens, and reads expressions from there with Jinja's precedence.
class expression_parser {
public:
  explicit expression_parser(std::vector<token> tokens) : tokens_(std::move(tokens)) {}

  /// One level of nesting. Parsing recurses, so their number is limited.
  class level {
  public:
    explicit level(expression_parser& parser);
    level(const level&) = delete;
    level& operator=(const level&) = delete;
    ~level() { --parser_.depth_; }

  private:
    expression_parser& parser_;
  };

  [[nodiscard]] const token& peek(std::size_t ahead = 0) const;
  const token& take();
  [[nodiscard]] bool is_at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

  /// The line of the last token taken.
  [[nodiscard]] int line() const { return line_; }

  template <class... Children>
  [[nodiscard]] node make(node_kind kind, Children... children) const {
    node parent{kind, line_};
    (adopt(parent, std::move(children)), ...);
    return parent;
  }

  [[nodiscard]] node make_constant(const value& constant) const;
  [[nodiscard]] node make_string(std::string content) const;
  node make_variable(std::string name);

  node parse_expression();

  /// Parses an expression, or several with commas between them.
  node parse_bare_tuple();

  /// Parses an expression that stops before `if`.
  node parse_or();

  /// Parses any filters and tests that follow `subject`.
  node parse_filters(node subject);

  std::map<std::string, std::size_t> slots;
  bool has_loop_variable = false;

private:
  node parse_and();
  node parse_not();
  node parse_comparison();
  node parse_arithmetic(int precedence);
  node parse_unary();
  node parse_primary();
  node parse_number();
  node parse_name();
  node parse_loop_field();
  node parse_collection(node_kind kind, std::string_view closer);
  node parse_postfix(node subject);
  node parse_subscript(node subject);
  node parse_test(node subject);
  node parse_builtin_call(const builtin_family& family, std::string_view name, node subject);
  void parse_arguments(node& call);

  std::vector<token> tokens_;
  std::size_t position_ = 0;
  int line_ = 1;
  int depth_ = 0;
};

} // namespace troupe::jinja
