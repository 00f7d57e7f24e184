#include "text/chat_template/expression_parser.hpp"

#include <algorithm>
#include <utility>

namespace troupe::jinja {
namespace {

class statement_parser {
public:
  explicit statement_parser(std::string_view source) : in_(tokenize(source)) {}

  program run() && {
    try {
      node body = parse_block({});
      return {std::move(body), std::move(in_.slots)};
    } catch (const template_error& error) {
      fail("line {}: {}", in_.line(), error.what());
    }
  }

private:
  /// What encloses the statements being read.
  struct surroundings {
    bool is_top_level = true;
    bool can_break = false;
  };

  void expect_tag_end() {
    if (in_.peek().kind != token_kind::tag_end)
      in_.fail_expecting("the end of the tag");
    in_.take();
  }

  /// Reads up to one of the tags `enders`, whose name is then the next token, or to the end of
  /// the template if there are none.
  node parse_block(std::initializer_list<std::string_view> enders) {
    const expression_parser::level nested(in_);
    node block = in_.make(node_kind::block);
    while (true) {
      const token& next = in_.take();
      if (next.kind == token_kind::end) {
        if (enders.size() > 0)
          fail("the block that starts on line {} has no '{}'", block.line, *std::rbegin(enders));
        return block;
      }
      if (next.kind == token_kind::text) {
        adopt(block, in_.make(node_kind::output, in_.make_string(next.spelling)));
        continue;
      }
      const bool is_output = next.kind == token_kind::output_start;
      if (!is_output && std::ranges::any_of(enders, [&](auto name) { return in_.is_at(name); }))
        return block;
      adopt(block,
            is_output ? in_.make(node_kind::output, in_.parse_bare_tuple()) : parse_statement());
      expect_tag_end();
    }
  }

  /// The rest of the opening tag, and a block whose variables are its own.
  node parse_scope(std::initializer_list<std::string_view> enders, bool can_break) {
    expect_tag_end();
    const surroundings outer = std::exchange(around_, {false, can_break});
    node block = parse_block(enders);
    around_ = outer;
    return block;
  }

  node parse_closed_scope(std::string_view ender) {
    node block = parse_scope({ender}, false);
    in_.expect(ender);
    return block;
  }

  node parse_statement() {
    const std::string tag = in_.expect_name();
    if (tag == "if")
      return parse_if();
    if (tag == "for")
      return parse_for();
    if (tag == "set")
      return parse_set();
    if (tag == "macro")
      return parse_macro();
    if (tag == "generation") // Marks the assistant's words for training, and changes no text.
      return in_.make(node_kind::output,
                      in_.make(node_kind::capture, parse_closed_scope("endgeneration")));
    if (tag == "break" || tag == "continue") {
      if (!around_.can_break)
        fail("'{}' is not directly inside a loop", tag);
      return in_.make(tag == "break" ? node_kind::break_loop : node_kind::continue_loop);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif")
      fail("'{}' matches no open block", tag);
    fail("the tag '{}' is not supported", tag);
  }

  node parse_if() {
    node branches = in_.make(node_kind::branches);
    const auto add_branch = [&](node condition, std::initializer_list<std::string_view> enders) {
      expect_tag_end();
      adopt(branches, std::move(condition));
      adopt(branches, parse_block(enders));
    };
    do
      add_branch(in_.parse_bare_tuple(), {"elif", "else", "endif"});
    while (in_.accept("elif"));
    if (in_.accept("else"))
      add_branch(in_.make_constant({true}), {"endif"});
    in_.expect("endif");
    return branches;
  }

  /// A variable, or a tuple of targets.
  node parse_target() {
    const expression_parser::level nested(in_);
    node tuple = in_.make(node_kind::tuple);
    do {
      const bool bracketed = in_.accept("(");
      adopt(tuple, bracketed ? parse_target() : in_.make_variable(in_.expect_name()));
      if (bracketed)
        in_.expect(")");
    } while (in_.accept(","));
    return std::move(tuple.children.size() == 1 ? tuple.children[0] : tuple);
  }

  node parse_for() {
    node loop = in_.make(node_kind::for_loop, parse_target());
    in_.expect("in");
    adopt(loop, in_.parse_or());
    adopt(loop, in_.accept("if") ? in_.parse_expression() : in_.make_constant({true}));
    if (in_.accept("recursive"))
      fail("a 'recursive' loop is not supported");
    const bool had_loop_variable = std::exchange(in_.has_loop_variable, true);
    adopt(loop, parse_scope({"else", "endfor"}, true));
    in_.has_loop_variable = had_loop_variable;
    adopt(loop, in_.accept("else") ? parse_scope({"endfor"}, around_.can_break)
                                   : in_.make(node_kind::block));
    in_.expect("endfor");
    return loop;
  }

  node parse_set() {
    node target = parse_target();
    if (target.kind == node_kind::variable && in_.accept(".")) {
      target = in_.make(node_kind::attribute, std::move(target));
      target.text = in_.expect_name();
    }
    node assignment = in_.make(node_kind::assignment, std::move(target));
    if (in_.is_at("|"))
      fail("a filter on a 'set' block is not supported");
    adopt(assignment, in_.accept("=") ? in_.parse_bare_tuple()
                                      : in_.make(node_kind::capture, parse_closed_scope("endset")));
    return assignment;
  }

  node parse_macro() {
    if (!around_.is_top_level)
      fail("a macro inside a loop, macro or 'set' block is not supported");
    node macro = in_.make(node_kind::macro, in_.make_variable(in_.expect_name()));
    std::vector<node> parameters;
    in_.expect("(");
    while (!in_.accept(")")) {
      if (!parameters.empty())
        in_.expect(",");
      parameters.push_back(in_.make_variable(in_.expect_name()));
      parameters.push_back(in_.accept("=") ? in_.parse_expression() : in_.make_constant({}));
    }
    adopt(macro, parse_closed_scope("endmacro"));
    for (node& part : parameters)
      adopt(macro, std::move(part));
    return macro;
  }

  expression_parser in_;
  surroundings around_;
};

} // namespace

program parse(std::string_view source) {
  constexpr std::size_t bytes_max = 1 << 20;
  if (source.size() > bytes_max)
    fail("it is longer than 1 MiB");
  return statement_parser(source).run();
}

} // namespace troupe::jinja
