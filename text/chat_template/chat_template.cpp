#include "text/chat_template/chat_template.hpp"

#include "base/ensure.hpp"
#include "base/errors.hpp"
#include "text/chat_template/builtins.hpp"
#include "text/chat_template/syntax.hpp"
#include "text/chat_template/text.hpp"

#include <boost/json/value.hpp>

#include <algorithm>
#include <limits>
#include <utility>

namespace troupe::jinja {
namespace {

/// The byte that stands before and after trusted text.
constexpr char trust_mark = '\xFF';

std::string_view without_trust_marks(workspace& space, std::string_view rest) {
  if (rest.find(trust_mark) == rest.npos)
    return rest;
  auto& out = space.new_text();
  out.reserve(rest.size()); // Its parts must not move.
  for (bool trusted = false; !rest.empty(); trusted = !trusted) {
    const std::string_view part = rest.substr(0, rest.find(trust_mark));
    out += part;
    if (trusted)
      space.trusted().add(std::string_view(out).substr(out.size() - part.size()));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  }
  return out;
}

void collect_literals(const node& tree, std::vector<std::string_view>& literals) {
  if (tree.kind == node_kind::string)
    literals.emplace_back(tree.text);
  for (const node& child : tree.children)
    collect_literals(child, literals);
}

/// Converts JSON to a value. Strings are not copied, so `json` must outlive the result.
value from_json(workspace& space, const boost::json::value& json) {
  const workspace::level level(space);
  if (const auto* string = json.if_string())
    return text_value(without_trust_marks(space, {string->data(), string->size()}));
  if (const auto* array = json.if_array()) {
    auto& items = space.new_list();
    items.reserve(array->size());
    for (const auto& item : *array)
      items.push_back(from_json(space, item));
    return sequence_value(items);
  }
  if (const auto* object = json.if_object()) {
    dict& entries = space.new_dict();
    entries.keys.reserve(object->size());
    entries.values.reserve(object->size());
    for (const auto& member : *object)
      entries.set(space, text_value({member.key().data(), member.key().size()}),
                  from_json(space, member.value()));
    return {&entries};
  }
  if (json.is_int64() || json.is_uint64())
    return {json.is_int64() ? integer{json.get_int64()} : integer{json.get_uint64()}};
  if (json.is_double())
    return {json.get_double()};
  return json.is_bool() ? value{json.get_bool()} : value{none{}};
}

struct loop_state;

/// The variables of one pass through a loop, of one call of a macro, or of a captured block.
/// The template's own scope is the null pointer.
struct scope {
  scope* outer;
  loop_state* loop;
  std::vector<std::pair<std::size_t, value>> variables;
};

/// A loop's condition is tested as late as possible, as in Jinja: the body may change its result.
struct loop_state {
  const node& statement;
  scope* outer;
  value_span untested;
  value_span accepted;
  std::size_t index = 0;
};

enum class flow { onward, break_loop, continue_loop };

class renderer {
public:
  renderer(const program& code, std::time_t now) : space_(code.literals), now_(now) {}

  rendered_chat run(const program& code, const boost::json::object& variables) {
    globals_.resize(code.slots.size());
    for (const auto& [name, slot] : code.slots) {
      if (const auto* given = variables.if_contains(name))
        globals_[slot] = from_json(space_, *given);
      else if (functions().members.contains(name))
        globals_[slot] = {callable{.function = name}};
      else
        globals_[slot] = {undefined{name}};
    }
    text_builder out(space_);
    execute(code.body, nullptr, out);
    return {std::string(out.text()), {out.trusted().begin(), out.trusted().end()}};
  }

  [[nodiscard]] int line() const { return line_; }

private:
  // -- Variables --------------------------------------------------------------------------------

  value* find_local(scope& where, std::size_t slot) {
    space_.spend(where.variables.size() / 4 + 1);
    for (auto& [candidate, content] : where.variables)
      if (candidate == slot)
        return &content;
    return nullptr;
  }

  value look_up(std::size_t slot, scope* where) {
    for (; where != nullptr; where = where->outer)
      if (const value* found = find_local(*where, slot))
        return *found;
    return globals_[slot];
  }

  void assign(const node& target, value content, scope* where) {
    line_ = target.line;
    if (target.kind == node_kind::tuple) {
      const value_span parts = iterate(space_, content);
      if (parts.size() != target.children.size())
        fail("cannot unpack {} values into {} names", parts.size(), target.children.size());
      for (std::size_t i = 0; i < parts.size(); ++i)
        assign(target.children[i], parts[i], where);
    } else if (target.kind == node_kind::attribute) {
      const value owner = evaluate(target.children[0], where);
      const auto* object = owner.as<namespace_object>();
      if (object == nullptr)
        fail("only a namespace takes attributes, not {}", describe(owner));
      object->attributes->set(space_, text_value(target.text), content);
    } else if (where == nullptr) {
      space_.spend(1);
      globals_[target.slot] = content;
    } else if (value* existing = find_local(*where, target.slot)) {
      *existing = content;
    } else {
      where->variables.emplace_back(target.slot, content);
    }
  }

  // -- Statements -------------------------------------------------------------------------------

  std::string_view capture(const node& block, scope* where) {
    text_builder out(space_);
    execute(block, where, out);
    return out.finish();
  }

  flow execute(const node& statement, scope* where, text_builder& out) {
    const workspace::level level(space_);
    const auto& parts = statement.children;
    switch (statement.kind) {
    case node_kind::block:
      for (const node& part : parts)
        if (const flow next = execute(part, where, out); next != flow::onward)
          return next;
      break;
    case node_kind::output:
      out.append(to_text(space_, evaluate(parts[0], where)));
      break;
    case node_kind::branches:
      for (std::size_t i = 0; i < parts.size(); i += 2)
        if (is_true(evaluate(parts[i], where)))
          return execute(parts[i + 1], where, out);
      break;
    case node_kind::for_loop:
      return run_loop(statement, where, out);
    case node_kind::assignment:
      assign(parts[0], evaluate(parts[1], where), where);
      break;
    case node_kind::macro:
      assign(parts[0], {callable{.macro = &statement}}, where);
      break;
    default:
      return statement.kind == node_kind::break_loop ? flow::break_loop : flow::continue_loop;
    }
    return flow::onward;
  }

  static scope inside(scope* outer) { return {outer, outer != nullptr ? outer->loop : nullptr}; }

  /// Whether the loop has an item `index`.
  bool reaches(loop_state& loop, std::size_t index) {
    for (; loop.accepted.size() <= index && !loop.untested.empty();
         loop.untested = loop.untested.subspan(1)) {
      scope trial = inside(loop.outer);
      assign(loop.statement.children[0], loop.untested.front(), &trial);
      if (is_true(evaluate(loop.statement.children[2], &trial)))
        loop.accepted = space_.concatenate(loop.accepted, loop.untested.first(1));
    }
    return index < loop.accepted.size();
  }

  flow run_loop(const node& statement, scope* where, text_builder& out) {
    const auto& parts = statement.children;
    const value_span items = iterate(space_, evaluate(parts[1], where));
    loop_state loop{statement, where, items};
    if (parts[2].kind == node_kind::constant && is_true(parts[2].constant))
      loop.accepted = std::exchange(loop.untested, {});
    bool finished_a_pass = false;
    scope pass{where, &loop};
    for (; reaches(loop, loop.index); ++loop.index) {
      pass.variables.clear();
      assign(parts[0], loop.accepted[loop.index], &pass);
      const flow next = execute(parts[3], &pass, out);
      if (next == flow::break_loop)
        break;
      finished_a_pass |= next == flow::onward;
    }
    scope otherwise = inside(where);
    return finished_a_pass ? flow::onward : execute(parts[4], &otherwise, out);
  }

  // -- Expressions ------------------------------------------------------------------------------

  value read_loop_field(loop_field field, loop_state& loop) {
    const integer index = loop.index;
    const auto length = [&] {
      reaches(loop, std::numeric_limits<std::size_t>::max());
      return integer{loop.accepted.size()};
    };
    switch (field) {
    case loop_field::index:
      return {index + 1};
    case loop_field::index0:
      return {index};
    case loop_field::revindex:
      return {length() - index};
    case loop_field::revindex0:
      return {length() - index - 1};
    case loop_field::first:
      return {index == 0};
    case loop_field::last:
      return {!reaches(loop, loop.index + 1)};
    case loop_field::length:
      return {length()};
    case loop_field::previtem:
      return index > 0 ? loop.accepted[loop.index - 1] : value{undefined{"loop.previtem"}};
    case loop_field::nextitem:
      break;
    }
    return reaches(loop, loop.index + 1) ? loop.accepted[loop.index + 1]
                                         : value{undefined{"loop.nextitem"}};
  }

  value call_macro(const node& macro, value_span arguments, std::span<const std::string> keywords) {
    const std::string& name = macro.children[0].text;
    const auto parameters = std::span(macro.children).subspan(2);
    const std::size_t positional = arguments.size() - keywords.size();
    scope local{nullptr, nullptr};
    std::vector<std::size_t> omitted;
    for (std::size_t i = 0; 2 * i < parameters.size(); ++i) {
      const node& parameter = parameters[2 * i];
      space_.spend(keywords.size() * (1 + parameter.text.size() / 8));
      const std::size_t named = std::ranges::find(keywords, parameter.text) - keywords.begin();
      const std::size_t index = i < positional ? i : positional + named;
      assign(parameter, index < arguments.size() ? arguments[index] : value{}, &local);
      if (index >= arguments.size())
        omitted.push_back(2 * i);
    }
    if (parameters.size() / 2 - omitted.size() != arguments.size())
      fail("the macro '{}' is given an argument that it does not take", name);
    for (const std::size_t i : omitted)
      assign(parameters[i], evaluate(parameters[i + 1], &local), &local);
    return text_value(capture(macro.children[1], &local));
  }

  value invoke(const node& expression, value_span operands) {
    const value_span arguments = operands.subspan(1);
    const builtin* callee = expression.callee;
    if (callee == nullptr) {
      const auto* target = operands[0].as<callable>();
      if (target == nullptr || (target->macro == nullptr && target->function.empty()))
        fail("cannot call {}", describe(operands[0]));
      if (target->macro != nullptr)
        return call_macro(*target->macro, arguments, expression.keywords);
      callee = &functions().resolve(target->function, arguments.size(), expression.keywords);
    }
    return callee->run({space_, *callee, operands[0], arguments, expression.keywords, now_});
  }

  /// The expressions that need the value of every child.
  value combine(const node& expression, value_span operands) {
    switch (expression.kind) {
    case node_kind::list:
    case node_kind::tuple: {
      auto& items = space_.new_list();
      items.assign(operands.begin(), operands.end());
      return sequence_value(items, expression.kind == node_kind::list ? sequence_kind::list
                                                                      : sequence_kind::tuple);
    }
    case node_kind::dict: {
      dict& entries = space_.new_dict();
      for (std::size_t i = 0; i < operands.size(); i += 2)
        entries.set(space_, operands[i], operands[i + 1]);
      return {&entries};
    }
    case node_kind::attribute:
      return get_attribute(space_, operands[0], expression.text);
    case node_kind::item:
      return get_item(space_, operands[0], operands[1]);
    case node_kind::slice:
      return get_slice(space_, operands[0], operands[1], operands[2], operands[3]);
    case node_kind::negation:
      return negate(operands[0]);
    case node_kind::logical_not:
      return {!is_true(operands[0])};
    default:
      return invoke(expression, operands);
    }
  }

  value evaluate_operation(const node& expression, scope* where) {
    value left = evaluate(expression.children[0], where);
    for (std::size_t i = 1;; ++i) {
      const value right = evaluate(expression.children[i], where);
      line_ = expression.line;
      const value result = expression.operators[i - 1](space_, left, right);
      if (i == expression.operators.size() || !is_true(result))
        return result;
      left = right;
    }
  }

  value evaluate(const node& expression, scope* where) {
    line_ = expression.line;
    const workspace::level level(space_);
    const auto& parts = expression.children;
    switch (expression.kind) {
    case node_kind::constant:
      return expression.constant;
    case node_kind::string:
      return text_value(expression.text);
    case node_kind::variable:
      return look_up(expression.slot, where);
    case node_kind::loop_field:
      ensure(where != nullptr && where->loop != nullptr, "loop fields are parsed only in loops");
      return read_loop_field(expression.field, *where->loop);
    case node_kind::logical_and:
    case node_kind::logical_or: {
      const value left = evaluate(parts[0], where);
      const bool decides = is_true(left) == (expression.kind == node_kind::logical_or);
      return decides ? left : evaluate(parts[1], where);
    }
    case node_kind::conditional:
      return evaluate(parts[is_true(evaluate(parts[1], where)) ? 0 : 2], where);
    case node_kind::operation:
      return evaluate_operation(expression, where);
    case node_kind::capture: {
      scope local = inside(where);
      return text_value(capture(parts[0], &local));
    }
    default:
      std::pmr::vector<value> operands(&scratch_);
      operands.reserve(parts.size());
      for (const node& part : parts)
        operands.push_back(evaluate(part, where));
      line_ = expression.line;
      return combine(expression, operands);
    }
  }

  workspace space_;
  std::pmr::unsynchronized_pool_resource scratch_{&space_}; ///< Reused, yet within the limit.
  std::vector<value> globals_;
  std::time_t now_;
  int line_ = 1;
};

} // namespace
} // namespace troupe::jinja

namespace troupe {

std::string mark_trusted(std::string_view text) {
  return jinja::trust_mark + std::string(text) + jinja::trust_mark;
}

chat_template::chat_template(std::string_view source) {
  try {
    const auto code = std::make_shared<jinja::program>(jinja::parse(source));
    jinja::collect_literals(code->body, code->literals);
    std::ranges::sort(code->literals, std::less(), &std::string_view::data);
    program_ = code;
  } catch (const jinja::template_error& error) {
    throw std::runtime_error(fmt::format("cannot use the chat template: {}", error.what()));
  }
}

rendered_chat chat_template::render(const boost::json::object& variables,
                                    std::chrono::system_clock::time_point now) const {
  jinja::renderer renderer(*program_, std::chrono::system_clock::to_time_t(now));
  try {
    return renderer.run(*program_, variables);
  } catch (const jinja::template_error& error) {
    throw invalid_input(fmt::format("the model's chat template fails on this chat: line {}: {}",
                                    renderer.line(), error.what()),
                        "messages");
  }
}

} // namespace troupe
