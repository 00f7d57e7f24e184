#include "text/markup/reply_parser.hpp"

#include "base/files.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "text/markup/parameter_types.hpp"
#include "text/markup/tool_habits.hpp"

#include <boost/json/parse.hpp>

#include <algorithm>
#include <array>
#include <random>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr const char* hermes = "tool_templates/qwen2";
constexpr const char* llama = "tool_templates/llama3";
constexpr const char* mistral_list = "tool_templates/mistral_list";
constexpr const char* mistral_named = "tool_templates/mistral_named";
constexpr const char* xml = "tool_templates/qwen_xml";
constexpr const char* key_value_tags = "tool_templates/key_value_tags";
constexpr const char* typed_tags = "tool_templates/typed_tags";
constexpr const char* pythonic = "tool_templates/pythonic";
constexpr const char* gemma = "thought_templates/gemma4";
constexpr const char* harmony = "thought_templates/harmony";

constexpr const char* add_schema = R"({"$ref": "#/$defs/all", "$defs": {
  "count": {"allOf": [{"type": "integer"}]}, "loop": {"$ref": "#/$defs/loop"},
  "all": {"properties": {
    "text": {"type": "string"}, "count": {"$ref": "#/$defs/count"}, "flag": {"type": "boolean"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "list": {"type": "array"},
    "either": {"type": ["string", "integer"]}, "pick": {"enum": ["1", "2"]},
    "loop": {"$ref": "#/$defs/loop"}}}}})";

model_card card_with(const std::string& name) {
  return model_card({.tokenizer_json = read_file(test::data_folder() / "tokenizers/smollm2.json"),
                     .template_text = read_file(test::data_folder() / (name + ".jinja")),
                     .named_tokens = {{"eos_token", "<|endoftext|>"}}});
}

/// The markup that is learnt from one of the project's templates.
reply_markup with_tools(const std::string& name) {
  model_card card = card_with(name);
  // The tokenizer lacks these families' stop tokens.
  for (const std::string_view stop : {"<|call|>", "<|tool_response>"})
    if (const std::size_t at = card.template_text.find(stop); at != std::string::npos)
      card.chat.emplace(card.template_text.replace(at, stop.size(), "<|endoftext|>"));
  const tool_habits& habits = find_tool_habits({card, *card.chat, card.template_text});
  REQUIRE(habits.stand_in == nullptr);
  return {.calls = habits.syntax,
          .tools = {{"add", find_parameter_types(json::parse(add_schema))}, {"now", {}}}};
}

reply_markup with_thought(section first, reply_markup markup = {}) {
  markup.section_markers = std::ranges::find_if(thought_formats(), [](const thought_format& each) {
                             return each.sign.empty() && each.close == "</think>";
                           })->markers;
  markup.first_section = first;
  return markup;
}

reply_markup enforced(reply_markup markup) {
  const auto syntax = std::make_shared<call_syntax>(*markup.calls);
  syntax->is_enforced = true;
  markup.calls = syntax;
  return markup;
}

/// Reads `text` in pieces of `size` bytes, and joins the parts as a client joins a stream.
reply_parts parse(const reply_markup& markup, std::string_view text, std::size_t size) {
  reply_parser parser(markup);
  reply_parts whole;
  for (std::size_t start = 0; start <= text.size(); start += size) {
    reply_parts parts;
    parser.read(text.substr(start, size), parts);
    if (start + size > text.size())
      parser.finish(parts);
    whole.reasoning += parts.reasoning;
    whole.content += parts.content;
    for (const call_piece& piece : parts.calls)
      if (piece.name.empty())
        whole.calls.at(piece.index).arguments += piece.arguments;
      else
        whole.calls.push_back(piece);
  }
  return whole;
}

/// As in `(thought)content|name{arguments}`, which must not depend on how the text is cut.
std::string sorted(const reply_markup& markup, std::string_view text) {
  const reply_parts parts = parse(markup, text, text.size() + 1);
  for (const std::size_t size : {1, 2, 7})
    if (parse(markup, text, size) != parts)
      FAIL("pieces of " << size << " bytes change " << text);
  std::string shown = (parts.reasoning.empty() ? "" : "(" + parts.reasoning + ")") + parts.content;
  for (const call_piece& call : parts.calls)
    shown += "|" + call.name + call.arguments;
  return shown;
}

TEST_CASE("an argument whose name matches a pattern has that pattern's type") {
  const parameter_types types =
      find_parameter_types(json::parse(R"({"patternProperties": {"^x": {"type": "string"}}})"));
  CHECK(types.of("x1") == parameter_types::string);
}

TEST_CASE("an argument has the type that it refers to by an anchor or an id") {
  const parameter_types types = find_parameter_types(json::parse(R"({
    "properties": {"a": {"$ref": "#zip"}, "b": {"$ref": "urn:count"}, "c": {"$ref": "#gone"}},
    "$defs": {"zip": {"$anchor": "zip", "type": "string"},
              "count": {"$id": "urn:count", "type": "integer"}}})"));
  CHECK(types.of("a") == parameter_types::string);
  CHECK(types.of("b") == parameter_types::integer);
  CHECK(types.of("c") == parameter_types::any);
}

TEST_CASE("Hermes calls are taken out of the text") {
  const reply_markup markup = with_tools(hermes);
  CHECK(sorted(markup, "Let me see.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n"
                       "</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n"
                       "</tool_call>\n") == R"(Let me see.|add{"a": 1}|now{})");
  CHECK(sorted(markup, R"(So<tool_call>{"name": "now"}</tool_call>wait.)") == "So wait.|now{}");
}

TEST_CASE("Llama calls open the reply, or follow its tag") {
  const reply_markup markup = with_tools(llama);
  const std::string call = R"({"name": "add", "parameters": {"a": 1}})";
  CHECK(sorted(markup, call) == R"(|add{"a": 1})");
  CHECK(sorted(markup, "Sure.<|python_tag|>" + call) == R"(Sure.|add{"a": 1})");
  CHECK(sorted(markup, call + "; " + call) == R"(|add{"a": 1}|add{"a": 1})");
  CHECK(sorted(markup, R"({"type": "function", "name": "now", "parameters": {}})") == "|now{}");
  CHECK(sorted(markup, "One writes " + call) == "One writes " + call);
}

TEST_CASE("Mistral calls come in a list, or each by its name") {
  for (const char* format : {mistral_list, mistral_named})
    for (const char* text :
         {R"([TOOL_CALLS] [{"name": "add", "arguments": {"a": 1}, "id": "abcdefghi"}, )"
          R"({"name": "now", "arguments": {}}])",
          R"([TOOL_CALLS]add[ARGS]{"a": 1}[TOOL_CALLS]now[ARGS]{})",
          R"([TOOL_CALLS]add[CALL_ID]abcdefghi[ARGS]{"a": 1}[TOOL_CALLS]now{})"})
      CHECK(sorted(with_tools(format), text) == R"(|add{"a": 1}|now{})");
}

TEST_CASE("markers, braces and quotes within an argument belong to it") {
  const std::string arguments = R"({"a": {"b": "</tool_call> \"}} \\", "é": ["<tool_call>"]}})";
  CHECK(sorted(with_tools(hermes), R"(<tool_call>{"name": "add", "arguments": )" + arguments +
                                       "}</tool_call>") == "|add" + arguments);
}

TEST_CASE("a call is understood in the ways that models bend it") {
  for (const char* text : {R"(<tool_call>{"arguments": {"a": 1}, "name": "add"}</tool_call>)",
                           R"(<tool_call>{"name": "add", "arguments": "{\"a\": 1}"}</tool_call>)",
                           R"(<tool_call>{"name": "add", "parameters": {"a": 1}</tool_call>)",
                           R"(<tool_call>{"name": "add", "arguments": {"a": 1}}}</tool_call>)",
                           R"(<tool_call>{"name":"add","arguments":{"a": 1}})"})
    CHECK(sorted(with_tools(hermes), text) == R"(|add{"a": 1})");
}

TEST_CASE("where a grammar checks Llama's calls, one that it took for text stays text") {
  reply_markup markup = with_tools(llama);
  markup.calls_are_checked = true;
  CHECK(sorted(markup, R"({"name": "add", "parameters": {}})") == "|add{}");
  for (const char* text : {R"({"name": "add", "arguments": {}})", R"({"name": "add"})",
                           R"({"parameters" : {}, "name": "add"})"})
    CHECK(sorted(markup, text) == text);
}

TEST_CASE("what only looks like a call stays text, to the byte") {
  for (const char* format : {hermes, llama, mistral_list})
    for (const char* text :
         {" a < b \n", "<tool_", "Use <tool_call> tags.", "[TOOL_CALLS]sub[ARGS]{}", "[1, 2]",
          R"(<tool_call>{"name": "sub", "arguments": {}}</tool_call>)", R"(<tool_call>{"name": "a)",
          R"({"name": "Ada", "age": 36})", R"({"answer": 4})", "{}"})
      CHECK(sorted(with_tools(format), text) == text);
}

TEST_CASE("arguments are passed on as they come, and a call that is cut short is not whole") {
  const reply_markup markup = with_tools(hermes);
  reply_parser parser(markup);
  reply_parts parts;
  parser.read(R"(<tool_call>{"name": "add", "arguments": {"a")", parts);
  CHECK(parts.calls == std::vector<call_piece>{{0, "add", R"({"a")"}});
  CHECK_FALSE(parser.has_whole_calls());
  parser.read(": 1}", parts);
  CHECK(parser.has_whole_calls());
}

TEST_CASE("a thought is set apart only at the start of a reply") {
  const reply_markup markup = with_thought(section::start);
  CHECK(sorted(markup, "<think>\nIs a</b?\n\nNo.\n</think>\n\nNo. ") == "(Is a</b?\n\nNo.)No. ");
  CHECK(sorted(markup, "<think>\n\n</think>\n\nYes") == "Yes");
  CHECK(sorted(markup, "\n<think>Cut short </thi") == "(Cut short </thi)");
  for (const char* text : {" Say <think>a</think>", "<thing>", "<thi", " \n", ""})
    CHECK(sorted(markup, text) == text);
}

TEST_CASE("a thought that the prompt has opened needs no tag") {
  const reply_markup markup = with_thought(section::thought_start);
  CHECK(sorted(markup, "Hm.\n</think>\nYes") == "(Hm.)Yes");
  CHECK(sorted(markup, "<think>Hm.</think>Yes") == "(Hm.)Yes");
  CHECK(sorted(markup, "</think>Yes") == "Yes");
}

TEST_CASE("a call that a thought tries out is only a thought") {
  const std::string call = R"(<tool_call>{"name": "now", "arguments": {}}</tool_call>)";
  CHECK(sorted(with_thought(section::start, with_tools(hermes)),
               "<think>" + call + "</think>\n\n" + call) == "(" + call + ")|now{}");
}

TEST_CASE("calls in a thought count if nothing follows them") {
  const reply_markup markup = with_thought(section::thought_start, with_tools(xml));
  const std::string call = "<tool_call>\n<function=now>\n</function>\n</tool_call>";
  CHECK(sorted(markup, "Hm.\n\n" + call + "\n" + call) == "(Hm.)|now{}|now{}");
  CHECK(sorted(markup, "Hm.\n" + call + "\n</think>\n") == "(Hm.)|now{}");
  CHECK(sorted(markup, call + "</think>No") == "(" + call + ")No");
  for (const std::string& text : {call + " No.", "é <tool_call> <b> " + call.substr(0, 30)})
    CHECK(sorted(markup, text) == "(" + text + ")");
  CHECK(sorted(enforced(markup), call) == "(" + call + ")");
}

TEST_CASE("a value that is left open ends at a parameter that is missing, or at the next call") {
  const reply_markup markup = with_tools(xml);
  const auto call = [](const std::string& text) {
    return "<tool_call>\n<function=add>\n<parameter=text>\n" + text +
           "\n</parameter>\n</function>\n</tool_call>";
  };
  const std::string open = call("a\n<parameter=count>\n2");
  CHECK(sorted(markup, open) == R"(|add{"text": "a", "count": 2})");
  CHECK(sorted(enforced(markup), open) == R"(|add{"text": "a\n<parameter=count>\n2"})");
  CHECK(sorted(markup, call("<parameter=count>\n2")) == R"(|add{"text": "", "count": 2})");
  CHECK(sorted(markup, call("a\n</function>\n</tool_call>\n<tool_call>\n<function=add>\n"
                            "<parameter=text>\nb")) == R"(|add{"text": "a"}|add{"text": "b"})");
  CHECK(sorted(markup, call("a <parameter=count>\n<parameter=text>\n<parameter=other>")) ==
        R"(|add{"text": "a <parameter=count>\n<parameter=text>\n<parameter=other>"})");
}

TEST_CASE("a tag that a stray quote lays bare does not end the arguments") {
  const std::string arguments = R"({"a": "<a href="<b>">"})";
  CHECK(sorted(with_tools(hermes), R"(<tool_call>{"name": "add", "arguments": )" + arguments +
                                       "}</tool_call>") == "|add" + arguments);
}

TEST_CASE("a special token is kept within an argument, and only there") {
  for (const auto& [format, before, after] : std::initializer_list<std::array<const char*, 3>>{
           {hermes, R"(<tool_call>{"name": "add", "arguments": {"text": "a)", R"("}})"},
           {xml, "<function=add>\n<parameter=text>\na", "\n</parameter>\n</function>"},
           {gemma, R"(<|tool_call>call:add{text:<|"|>a)", R"(<|"|>})"}}) {
    const reply_markup markup = with_tools(format);
    reply_parser parser(markup);
    reply_parts parts;
    for (const char* text : {before, after}) {
      parser.read(text, parts);
      parser.read_token("<|pad|>", parts);
    }
    parser.finish(parts);
    CHECK(parts == reply_parts{.calls = {{0, "add", R"({"text": "a<|pad|>"})"}}});
  }
}

TEST_CASE("a value without quotes gets the type that the schema gives it") {
  const reply_markup markup = with_tools(xml);
  const auto typed = [&](const std::string& key, const std::string& value) {
    const std::string shown =
        sorted(markup, "<tool_call>\n<function=add>\n<parameter=" + key + ">\n" + value +
                           "\n</parameter>\n</function>\n</tool_call>");
    const std::string before = "|add{\"" + key + "\": ";
    REQUIRE(shown.starts_with(before));
    return shown.substr(before.size(), shown.size() - before.size() - 1);
  };
  for (const auto& [key, value, wanted] : std::initializer_list<std::array<const char*, 3>>{
           {"text", "123", R"("123")"},
           {"text", "None", R"("None")"},
           {"text", "", R"("")"},
           {"text", "\n  \"a\"\t\\\n", R"("\n  \"a\"\t\\\n")"},
           {"text", "a</parameter>b</function>\n</tool_call>c",
            R"("a</parameter>b</function>\n</tool_call>c")"},
           {"pick", "1", R"("1")"},
           {"count", " 123 ", "123"},
           {"count", "12345678901234567890123", "12345678901234567890123"},
           {"count", "many", R"("many")"},
           {"flag", "True", "true"},
           {"maybe", "None", "null"},
           {"maybe", "Nonesuch", R"("Nonesuch")"},
           {"maybe", "7", R"("7")"},
           {"either", "7", "7"},
           {"either", "7.5", R"("7.5")"},
           {"either", "007", R"("007")"},
           {"list", R"([True, 'it\'s', {'a': None},])", R"([true, "it's", {"a": null}])"},
           {"list", R"(["\ud83d\ude00\ud83d", -1.5e3])", "[\"😀\uFFFD\", -1.5e3]"},
           {"list", "[1, 2", R"("[1, 2")"},
           {"loop", "1", "1"},
           {"unlisted", "one", R"("one")"}})
    CHECK(typed(key, value) == wanted);
}

TEST_CASE("XML calls are understood in the ways that models bend them") {
  const reply_markup markup = with_tools(xml);
  for (const char* text :
       {"<tool_call><function=add><parameter=count>1</parameter></function></tool_call>",
        "<function=add>\n<parameter=count>\n1\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>\n<function=add>\n<parameter=count>\n1\n</parameter>\n</tool_call>",
        "<tool_call>\n<function=add>\n<parameter=count>\n1\n</function>\n</tool_call>\n"})
    CHECK(sorted(markup, text) == R"(|add{"count": 1})");
  for (const char* text : {"<tool_call>\n<function=sub>\n</function>", "<function=add> is a tag"})
    CHECK(sorted(markup, text) == text);
}

TEST_CASE("a string flows as it is written, and a call with a broken tag is not whole") {
  const reply_markup markup = with_tools(xml);
  reply_parser parser(markup);
  reply_parts parts;
  parser.read("<tool_call>\n<function=add>\n<parameter=maybe>\nOne\n", parts);
  CHECK(parts.calls == std::vector<call_piece>{{0, "add", R"({"maybe": "One)"}});
  parser.read("</parameter>\n<parameter=\n</function>\n</tool_call>", parts);
  parser.finish(parts);
  CHECK_FALSE(parser.has_whole_calls());
}

TEST_CASE("Gemma's dialect and Python's become JSON") {
  CHECK(sorted(with_tools(gemma),
               R"(So.<|tool_call>call:add{count:<|"|>2<|"|>,list:[{a:<|"|>],"<|"|>},None],text:5,)"
               R"(either: <|"|>7<|"|>}<tool_call|><|tool_call>call:now{}<tool_call|>)") ==
        R"(So.|add{"count": 2, "list": [{"a": "],\""}, null], "text": "5", "either": "7"}|now{})");
  CHECK(sorted(with_tools(pythonic), R"-(<|tool_call_start|>[add(text='it\'s\n', maybe="a'b", )-"
                                     R"-(list=['),', False]), now()]<|tool_call_end|>)-") ==
        R"-(|add{"text": "it's\n", "maybe": "a'b", "list": ["),", false]}|now{})-");
}

TEST_CASE("any string comes back as its template printed it") {
  constexpr std::array fragments{"\n", " ", "\"", "'", "\\", "<",    ">",   "</",
                                 ",",  "}", ")",  "é", "1",  "\x01", "null"};
  std::mt19937 random(1);
  for (const char* format : {hermes, xml, key_value_tags, typed_tags, pythonic, gemma}) {
    const reply_markup markup = with_tools(format);
    const model_card card = card_with(format);
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (auto count = random() % 6; count > 0; --count)
        text += fragments.at(random() % fragments.size());
      const json::object arguments{{"list", json::array{text, 1}}, {"text", text}};
      const json::object call{
          {"function", json::object{{"name", "add"}, {"arguments", arguments}}}};
      const json::object message{
          {"role", "assistant"}, {"content", ""}, {"tool_calls", json::array({call})}};
      const std::string printed =
          render_probe(*card.chat, template_variables(card), json::array({message}));
      const std::string shown = sorted(markup, printed);
      if (json::parse(shown.substr(shown.rfind("|add") + 4)) != arguments)
        FAIL(printed << " became " << shown);
    }
  }
}

TEST_CASE("any jumble of markup gives calls of offered tools, or else all its text") {
  std::mt19937 random(1);
  for (const char* format : {hermes, llama, mistral_list, mistral_named, xml, key_value_tags,
                             typed_tags, pythonic, gemma, harmony}) {
    const reply_markup markup = with_tools(format);
    const call_layout& layout = markup.calls->layout;
    std::vector<std::string> fragments{layout.openings[0] + layout.heads[0],
                                       layout.openings[0],
                                       layout.tail,
                                       layout.closing,
                                       "{",
                                       "{}",
                                       "}",
                                       "[",
                                       "]",
                                       "\"",
                                       "\\",
                                       ",",
                                       " ",
                                       "\n",
                                       "<",
                                       "é",
                                       "1"};
    if (const auto& members = layout.members)
      for (const value_frame& frame : {members->string, members->other})
        fragments.insert(fragments.end(), {members->before_key + "maybe" + frame.before,
                                           frame.end + layout.tail, frame.end});
    for (std::string& fragment : fragments) {
      if (const std::size_t name = fragment.find(slot::name); name != std::string::npos)
        fragment.replace(name, 1, "add");
      std::ranges::replace_if(fragment, is_slot, '1');
    }
    int with_calls = 0;
    for (int round = 0; round < 3000; ++round) {
      std::string text = fragments.at(random() % 2);
      for (auto count = random() % 8; count > 0; --count)
        text += fragments.at(random() % fragments.size());
      const std::string shown = sorted(markup, text);
      reply_parser parser(markup);
      reply_parts parts;
      parser.read(text, parts);
      parser.finish(parts);
      with_calls += parser.has_whole_calls() ? 1 : 0;
      json::error_code error;
      if (layout.members && parser.has_whole_calls())
        json::parse(parts.calls.back().arguments, error);
      if (error || (parts.calls.empty() && shown != text))
        FAIL(text << " became " << shown);
    }
    CHECK(with_calls > 20);
  }
}

} // namespace
} // namespace troupe
