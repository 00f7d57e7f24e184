#include "text/chat_template/expression_parser.hpp"

#include "text/chat_template/builtins.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <tuple>

namespace troupe::jinja {
namespace {

constexpr int depth_max = 100;
constexpr int height_max = 200;

bool is_name(const token& candidate) {
  return candidate.kind == token_kind::word &&
         (std::isalpha(candidate.spelling[0]) != 0 || candidate.spelling[0] == '_');
}

bool is_among(const token& candidate, std::initializer_list<std::string_view> words) {
  return candidate.kind == token_kind::word &&
         std::find(words.begin(), words.end(), candidate.spelling) != words.end();
}

/// Ranks an arithmetic operator from the loosest binding up; -1 for any other token.
int precedence_of(const token& symbol) {
  if (is_among(symbol, {"+", "-"}))
    return 0;
  if (is_among(symbol, {"~"}))
    return 1;
  return is_among(symbol, {"*", "/", "//", "%"}) ? 2 : -1;
}

/// `select('odd')` and `map('trim')` name further builtins, which can be checked now.
void check_named_builtin(std::string_view filter, const node& use) {
  const bool by_attribute = filter == "selectattr" || filter == "rejectattr";
  if (!by_attribute && filter != "select" && filter != "reject" && filter != "map")
    return;
  const std::size_t index = by_attribute ? 2 : 1;
  if (index < use.children.size() - use.keywords.size() &&
      use.children[index].kind == node_kind::string)
    std::ignore =
        (filter == "map" ? filters() : tests())
            .resolve(use.children[index].text, use.children.size() - index - 1, use.keywords);
}

} // namespace

void adopt(node& parent, node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > height_max)
    fail("operations are nested more than {} deep", height_max);
  parent.children.push_back(std::move(child));
}

expression_parser::level::level(expression_parser& parser) : parser_(parser) {
  if (++parser.depth_ > depth_max)
    fail("blocks and brackets are nested more than {} deep", depth_max);
}

const token& expression_parser::peek(std::size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const token& expression_parser::take() {
  const token& taken = peek();
  ++position_;
  line_ = taken.line;
  return taken;
}

bool expression_parser::is_at(std::string_view word, std::size_t ahead) const {
  return is_among(peek(ahead), {word});
}

bool expression_parser::accept(std::string_view word) {
  if (!is_at(word))
    return false;
  take();
  return true;
}

void expression_parser::expect(std::string_view word) {
  if (!accept(word))
    fail_expecting(fmt::format("'{}'", word));
}

std::string expression_parser::expect_name() {
  if (!is_name(peek()))
    fail_expecting("a name");
  return take().spelling;
}

void expression_parser::fail_expecting(std::string_view wanted) const {
  fail("expected {}, not '{:.80}'", wanted, peek().spelling);
}

node expression_parser::make_constant(const value& constant) const {
  node result = make(node_kind::constant);
  result.constant = constant;
  return result;
}

node expression_parser::make_string(std::string content) const {
  node result = make(node_kind::string);
  result.text = std::move(content);
  return result;
}

node expression_parser::make_variable(std::string name) {
  node result = make(node_kind::variable);
  result.slot = slots.try_emplace(name, slots.size()).first->second;
  result.text = std::move(name);
  return result;
}

node expression_parser::parse_bare_tuple() {
  node first = parse_expression();
  if (!is_at(","))
    return first;
  node tuple = make(node_kind::tuple, std::move(first));
  while (accept(",") && peek().kind != token_kind::tag_end && !is_at(")"))
    adopt(tuple, parse_expression());
  return tuple;
}

node expression_parser::parse_expression() {
  const level nested(*this);
  node result = parse_or();
  while (accept("if")) {
    result = make(node_kind::conditional, std::move(result));
    adopt(result, parse_or());
    adopt(result, accept("else") ? parse_expression() : make_constant({}));
  }
  return result;
}

node expression_parser::parse_or() {
  node result = parse_and();
  while (accept("or"))
    result = make(node_kind::logical_or, std::move(result), parse_and());
  return result;
}

node expression_parser::parse_and() {
  node result = parse_not();
  while (accept("and"))
    result = make(node_kind::logical_and, std::move(result), parse_not());
  return result;
}

node expression_parser::parse_not() {
  if (!accept("not"))
    return parse_comparison();
  const level nested(*this);
  return make(node_kind::logical_not, parse_not());
}

node expression_parser::parse_comparison() {
  node chain = make(node_kind::operation, parse_arithmetic(0));
  while (true) {
    if (is_among(peek(), {"==", "!=", "<", "<=", ">", ">=", "in"})) {
      chain.operators.push_back(find_operator(take().spelling));
    } else if (is_at("in", 1) && accept("not")) {
      take();
      chain.operators.push_back(find_operator("not in"));
    } else {
      return std::move(chain.operators.empty() ? chain.children[0] : chain);
    }
    adopt(chain, parse_arithmetic(0));
  }
}

node expression_parser::parse_arithmetic(int precedence) {
  node result = parse_filters(parse_unary());
  if (accept("**"))
    fail("the operator '**' is not supported");
  while (precedence_of(peek()) >= precedence) {
    const token& symbol = take();
    result = make(node_kind::operation, std::move(result));
    result.operators.push_back(find_operator(symbol.spelling));
    adopt(result, parse_arithmetic(precedence_of(symbol) + 1));
  }
  return result;
}

node expression_parser::parse_unary() {
  if (!accept("-"))
    return parse_postfix(parse_primary());
  const level nested(*this);
  return make(node_kind::negation, parse_unary());
}

node expression_parser::parse_primary() {
  if (is_name(peek()))
    return parse_name();
  if (peek().kind == token_kind::number)
    return parse_number();
  if (peek().kind == token_kind::string) {
    std::string content;
    while (peek().kind == token_kind::string)
      content += take().spelling;
    return make_string(std::move(content));
  }
  if (accept("["))
    return parse_collection(node_kind::list, "]");
  if (accept("{"))
    return parse_collection(node_kind::dict, "}");
  if (!accept("("))
    fail_expecting("an expression");
  node inner = is_at(")") ? make(node_kind::tuple) : parse_bare_tuple();
  expect(")");
  return inner;
}

node expression_parser::parse_number() {
  const std::string_view digits = take().spelling;
  std::uint64_t whole = 0;
  double real = 0;
  const bool is_whole = digits.find_first_of(".eE") == digits.npos;
  const auto result = is_whole ? std::from_chars(digits.begin(), digits.end(), whole)
                               : std::from_chars(digits.begin(), digits.end(), real);
  if (result.ec != std::errc())
    fail("the number {:.80} does not fit in 64 bits", digits);
  return make_constant(is_whole ? value{integer{whole}} : value{real});
}

node expression_parser::parse_name() {
  const token& name = take();
  if (is_among(name, {"true", "True", "false", "False"}))
    return make_constant({is_among(name, {"true", "True"})});
  if (is_among(name, {"none", "None"}))
    return make_constant({none{}});
  if (is_among(name, {"cycler", "joiner", "lipsum", "caller"}) && is_at("("))
    fail("the function '{}' is not supported", name.spelling);
  if (name.spelling == "loop" && has_loop_variable)
    return parse_loop_field();
  return make_variable(name.spelling);
}

node expression_parser::parse_loop_field() {
  static const std::map<std::string_view, loop_field> fields{
      {"index", loop_field::index},       {"index0", loop_field::index0},
      {"revindex", loop_field::revindex}, {"revindex0", loop_field::revindex0},
      {"first", loop_field::first},       {"last", loop_field::last},
      {"length", loop_field::length},     {"previtem", loop_field::previtem},
      {"nextitem", loop_field::nextitem}};
  if (!accept("."))
    fail("'loop' without a field, such as loop.index, is not supported");
  const std::string name = expect_name();
  if (!fields.contains(name))
    fail("'loop.{}' is not supported", name);
  node result = make(node_kind::loop_field);
  result.field = fields.at(name);
  return result;
}

node expression_parser::parse_collection(node_kind kind, std::string_view closer) {
  node collection = make(kind);
  while (!is_at(closer)) {
    adopt(collection, parse_expression());
    if (kind == node_kind::dict) {
      expect(":");
      adopt(collection, parse_expression());
    }
    if (!accept(","))
      break;
  }
  expect(closer);
  return collection;
}

node expression_parser::parse_postfix(node subject) {
  while (true) {
    if (accept("[")) {
      subject = parse_subscript(std::move(subject));
      expect("]");
    } else if (is_at("(")) {
      subject = make(node_kind::call, std::move(subject));
      parse_arguments(subject);
    } else if (!accept(".")) {
      return subject;
    } else if (peek().kind == token_kind::number) {
      subject = make(node_kind::item, std::move(subject), parse_number());
    } else if (is_at("(", 1)) {
      subject = parse_builtin_call(methods(), expect_name(), std::move(subject));
    } else {
      subject = make(node_kind::attribute, std::move(subject));
      subject.text = expect_name();
    }
  }
}

node expression_parser::parse_subscript(node subject) {
  const auto parse_bound = [&] {
    return is_at(":") || is_at("]") ? make_constant({none{}}) : parse_expression();
  };
  node start = is_at(":") ? parse_bound() : parse_expression();
  if (!accept(":"))
    return make(node_kind::item, std::move(subject), std::move(start));
  node slice = make(node_kind::slice, std::move(subject), std::move(start), parse_bound());
  adopt(slice, accept(":") ? parse_bound() : make_constant({none{}}));
  return slice;
}

node expression_parser::parse_filters(node subject) {
  while (true) {
    if (accept("|")) {
      const std::string name = expect_name();
      subject = parse_builtin_call(filters(), name, std::move(subject));
      check_named_builtin(name, subject);
    } else if (accept("is")) {
      subject = parse_test(std::move(subject));
    } else {
      return subject;
    }
  }
}

node expression_parser::parse_test(node subject) {
  const bool negated = accept("not");
  const std::string name = expect_name();
  // One argument needs no brackets, as in `x is equalto 1`.
  const bool has_bare_argument =
      peek().kind == token_kind::string || peek().kind == token_kind::number ||
      is_among(peek(), {"[", "{"}) || (is_name(peek()) && !is_among(peek(), {"else", "or", "and"}));
  node test = make(node_kind::builtin_call, std::move(subject));
  if (has_bare_argument)
    adopt(test, parse_postfix(parse_primary()));
  else if (is_at("("))
    parse_arguments(test);
  test.callee = &tests().resolve(name, test.children.size() - 1, test.keywords);
  if (negated)
    return make(node_kind::logical_not, std::move(test));
  return test;
}

node expression_parser::parse_builtin_call(const builtin_family& family, std::string_view name,
                                           node subject) {
  node use = make(node_kind::builtin_call, std::move(subject));
  if (is_at("("))
    parse_arguments(use);
  use.callee = &family.resolve(name, use.children.size() - 1, use.keywords);
  return use;
}

void expression_parser::parse_arguments(node& call) {
  expect("(");
  while (!is_at(")")) {
    if (accept("*") || accept("**"))
      fail("unpacking arguments with '*' or '**' is not supported");
    if (is_at("=", 1)) {
      call.keywords.push_back(expect_name());
      take();
    } else if (!call.keywords.empty()) {
      fail_expecting("a keyword argument");
    }
    adopt(call, parse_expression());
    if (!accept(","))
      break;
  }
  expect(")");
}

} // namespace troupe::jinja
