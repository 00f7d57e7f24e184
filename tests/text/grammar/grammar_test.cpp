// Shapes, masks and their cache. test_schemas.py compares the schemas' grammars with validators.

#include "base/utf8.hpp"
#include "tests/model/model_support.hpp"
#include "tests/support/catch.hpp"
#include "text/grammar/grammar_masks.hpp"
#include "text/grammar/shape.hpp"
#include "text/grammar/token_index.hpp"

#include <boost/json/parse.hpp>

#include <random>

using namespace troupe;
using namespace troupe::test;

namespace {

using grammar_text = std::shared_ptr<const std::string>;

grammar_text compiled(const shape& wanted) {
  return std::make_shared<const std::string>(wanted.grammar());
}

shape from_schema(std::string_view schema) {
  return shape::json(boost::json::parse(schema), "schema");
}

/// Every reply to it ends, and its strings pass through many budgets.
shape bounded_record() {
  return from_schema(R"({"required": ["a", "b"], "properties": {
    "a": {"type": "array", "minItems": 2, "maxItems": 3,
          "items": {"type": "string", "maxLength": 24}},
    "b": {"type": "string", "pattern": "^[a-zé]{3,9}$"}}})");
}

/// A tokenizer, with two more ids: one that stops a reply, and one of padding.
struct words {
  explicit words(const std::string& name = "smollm2",
                 std::size_t cache_bytes = grammar_masks::default_cache_bytes)
      : tokens(read_file(data_folder() / "tokenizers" / (name + ".json"))),
        stop(static_cast<token_id>(tokens.size())), masks(tokens, stop + 2, {stop}, cache_bytes) {}

  std::vector<token_id> allowed(const grammar_text& grammar, std::span<const token_id> reply) {
    return tokens_in(*masks.allowed(grammar, reply));
  }

  bool accepts(const shape& wanted, std::vector<token_id> reply) {
    return accepts(compiled(wanted), std::move(reply));
  }

  bool accepts(const grammar_text& grammar, std::vector<token_id> reply) {
    reply.push_back(stop);
    for (std::size_t length = 0; length < reply.size(); ++length)
      if (std::ranges::count(allowed(grammar, std::span(reply).first(length)), reply[length]) == 0)
        return false;
    return true;
  }

  bool accepts_text(const shape& wanted, std::string_view text) {
    return accepts(wanted, tokens.encode(text, false));
  }

  tokenizer tokens;
  token_id stop;
  grammar_masks masks;
};

} // namespace

TEST_CASE("shapes combine, and their choices may overlap") {
  words model;
  const shape calls =
      shape::sequence({shape::optional(shape::literal("ab")), shape::whitespace(),
                       shape::repeated(shape::one_of({shape::literal("a"), shape::literal("abc"),
                                                      shape::any_json_object()}),
                                       shape::literal(";"))});
  for (const char* text : {"a", "abc", "aba", "ab\n  abc;a;{\"k\": [1]}", " {}"})
    CHECK(model.accepts_text(calls, text));
  for (const char* text : {"", "ab", "a;", "aa", "[]", "ab  a"})
    CHECK_FALSE(model.accepts_text(calls, text));
}

TEST_CASE("free text ends at its first marker, or holds none") {
  words model;
  const shape thought = shape::sequence({shape::text_through("aab"), shape::literal("!")});
  CHECK(model.accepts_text(thought, "é aaab!"));
  CHECK_FALSE(model.accepts_text(thought, "aab aab!"));
  CHECK_FALSE(model.accepts_text(thought, "ab!"));
  CHECK(model.accepts_text(shape::text_without("aab"), "é ab aa"));
  CHECK(model.accepts_text(shape::text_without("aab"), ""));
  CHECK_FALSE(model.accepts_text(shape::text_without("aab"), "aaab"));
}

TEST_CASE("a special token is drawn only where it is named") {
  words model;
  const token_id special = model.tokens.find("<|im_start|>").value();
  REQUIRE(model.tokens.is_special(special));
  const token_id letter = model.tokens.find("a").value();
  CHECK(model.accepts(shape::sequence({shape::token(special), shape::token(letter)}),
                      {special, letter}));
  CHECK(model.accepts(shape::text_through("<|im_start|>", special), {letter, special}));
  CHECK_FALSE(model.accepts(shape::text_through("<|im_start|>"), {letter, special}));
  CHECK_FALSE(model.accepts(shape::text_without("x"), {special}));
  CHECK_FALSE(model.accepts(shape::text_without("x"), {model.stop + 1}));
}

TEST_CASE("values are spelled in a call's own notation") {
  words model;
  const boost::json::value schema = boost::json::parse(R"({"required": ["a"], "properties": {
    "a": {"type": "string", "maxLength": 4}, "b": {"enum": ["x\"", [true, "y"], "~~"]},
    "c": {"type": "object"}}})");
  const auto spelled = [&schema](value_notation values) {
    return shape::json_object(schema, "schema", rigour::refuse, std::move(values));
  };
  const shape bare = spelled({.quote = "~~", .bare_keys = true});
  for (const char* text : {"{a:~~~~}", "{a:~~\"~\n\\~~,b:~~x\"~~}", "{a:~~~~,b:[true,~~y~~]}",
                           "{a:~~~~,c:{k:[null,{é:~~v~~}]}}"})
    CHECK(model.accepts_text(bare, text));
  for (const char* text : {"{a: ~~~~}", R"({a:""})", "{a:~~abcde~~}", "{a:~~a~~b~~}", "{a:~~a~~~}",
                           "{a:~~~~,b:~~~~~~}", "{a:~~~~,c:{k:k:1}}", R"({"a":~~~~})"})
    CHECK_FALSE(model.accepts_text(bare, text));

  const shape python = spelled({.python_literals = true});
  CHECK(model.accepts_text(python, R"({"a": "", "b": [True, "y"], "c": {"k": [None, False]}})"));
  CHECK_FALSE(model.accepts_text(python, R"({"a": "", "c": {"k": null}})"));

  const token_id quote = model.tokens.find("<|im_start|>").value();
  const shape special = spelled({"<|im_start|>", quote, true});
  std::vector<token_id> reply;
  for (const char* piece : {"{a:", "hi", ",b:", "x\"", "}"}) {
    std::ranges::copy(model.tokens.encode(piece, false), std::back_inserter(reply));
    reply.push_back(quote);
  }
  reply.pop_back();
  CHECK(model.accepts(special, reply));
  CHECK_FALSE(model.accepts_text(special, R"({a:""})"));
}

TEST_CASE("relaxed schemas that pass a grammar's limits together lose their details") {
  const int tools = GENERATE(60, 1000);
  const argument_notation tags{shape::literal("<parameter="),
                               shape::literal(">"),
                               shape::literal("</parameter>"),
                               shape::literal(">"),
                               shape::literal("</parameter>"),
                               shape::literal(""),
                               true,
                               "</parameter>"};
  const auto calls = [&](rigour how) {
    std::vector<shape> choices;
    for (int tool = 0; tool < tools; ++tool) {
      boost::json::value schema = boost::json::parse(
          R"({"required": ["n"], "properties": {"n": {"type": "integer", "maximum": 5}}})");
      boost::json::array values;
      for (int value = 0; value < (tool == 7 ? 1 : 600'000 / 100 / tools); ++value)
        values.emplace_back(std::to_string(tool * 1000 + value) + std::string(100, 'v'));
      schema.at("properties").as_object()["s"] = {{"type", "string"}, {"enum", values}};
      choices.push_back(shape::sequence({shape::literal(std::to_string(tool) + ":"),
                                         shape::arguments(schema, "schema", how, tags)}));
    }
    return shape::one_of(std::move(choices));
  };
  CHECK_THROWS_WITH(calls(rigour::refuse).grammar(), mentions("too large"));
  words model;
  const grammar_text grammar = compiled(calls(rigour::relax));
  const auto accepts = [&](int tool, const std::string& value) {
    const std::string text = std::to_string(tool) + ":<parameter=n>" + value + "</parameter>";
    return model.accepts(grammar, model.tokens.encode(text, false));
  };
  CHECK(accepts(7, "5"));
  CHECK(accepts(tools - 1, "6"));
  if (tools == 60) {
    CHECK_FALSE(accepts(7, "6"));
    CHECK_FALSE(accepts(tools - 1, "six"));
  }
}

TEST_CASE("a raw string cannot pass for another type's value that its schema forbids") {
  const argument_notation tags{.string_end = shape::literal(";"),
                               .other_end = shape::literal(";"),
                               .raw_strings = true,
                               .raw_text_ban = ";"};
  const boost::json::value schema = boost::json::parse(R"({"properties": {
    "a": {"type": ["string", "array"], "items": {"type": "integer"}},
    "o": {"type": ["string", "object"], "required": ["k"]}, "s": {"type": "string"},
    "n": {"type": ["string", "integer"], "minimum": 10}, "z": {"enum": ["5", "6"]},
    "e": {"anyOf": [{"enum": ["5", "few"]}, {"type": "integer", "minimum": 10}]},
    "b": {"anyOf": [{"type": "string"}, {"const": true}]}}})");
  const shape arguments = shape::arguments(schema, "schema", rigour::refuse, tags);
  words model;
  for (const char* text : {"a[1];", "a{x};", "a;", R"(o{"k": 1};)", "s[true];", "s5;", "n12;",
                           "n5th;", "btrue;", "bfalsehood;", "z5;", "efew;", "e12;"})
    CHECK(model.accepts_text(arguments, text));
  for (const char* text : {"a[true];", "o{};", "n5;", "n-1e3;", "bfalse;", "bFalse;", "e5;"})
    CHECK_FALSE(model.accepts_text(arguments, text));
}

TEST_CASE("a complete reply can only stop, even when its stop is ignored") {
  words model;
  const grammar_text grammar = compiled(shape::literal("a"));
  const token_id letter = model.tokens.find("a").value();
  CHECK(model.allowed(grammar, std::vector{letter}) == std::vector{model.stop});
  CHECK(model.allowed(grammar, std::vector{letter, model.stop}) == std::vector{model.stop});
}

TEST_CASE("a reply may start with the space that its decoder drops") {
  words spaced("llama2");
  REQUIRE(spaced.tokens.bytes(spaced.tokens.encode("{}", false).at(0)).starts_with(' '));
  CHECK(spaced.accepts_text(shape::any_json_object(), "{}"));
  CHECK_FALSE(words().accepts_text(shape::any_json_object(), " {}"));
}

TEST_CASE("a mask holds exactly the tokens that can be read one by one, and they make UTF-8") {
  words model(GENERATE("smollm2", "llama2", "tekken"));
  const grammar_text grammar = compiled(bounded_record());
  const shaping::token_index index(model.tokens, model.stop + 2, {model.stop});
  shaping::automaton rules(*grammar);
  std::mt19937 random(1);
  for (int round = 0; round < 4; ++round) {
    auto state = index.start(rules);
    std::string text;
    for (std::vector<token_id> reply; reply.empty() || reply.back() != model.stop;) {
      rules.renew_allowance();
      std::vector<token_id> readable;
      for (token_id token = 0; token < model.stop + 2; ++token)
        if (index.after(rules, state, token) != shaping::automaton::dead)
          readable.push_back(token);
      REQUIRE(model.allowed(grammar, reply) == readable);
      reply.push_back(readable[random() % readable.size()]);
      state = index.after(rules, state, reply.back());
      text += model.tokens.bytes(reply.back());
    }
    CHECK(to_valid_utf8(text) == text);
    CHECK(boost::json::parse(text).at("a").as_array().size() >= 2);
  }
}

TEST_CASE("masks are the same from a small cache, and for a reply that is met halfway") {
  constexpr std::size_t small = 200'000;
  words roomy;
  words cramped("smollm2", small);
  const std::array shapes{bounded_record(), bounded_record(), shape::any_json_object()};
  std::array<grammar_text, 3> grammars;
  std::array<std::vector<token_id>, 3> replies;
  std::mt19937 random(2);
  std::size_t most = 0;
  for (int turn = 0; turn < 1500; ++turn) {
    const std::size_t which = random() % shapes.size();
    std::vector<token_id>& reply = replies[which];
    if (!grammars[which] || random() % 20 == 0)
      grammars[which] = compiled(shapes[which]);
    const std::vector<token_id> allowed = roomy.allowed(grammars[which], reply);
    REQUIRE(cramped.allowed(grammars[which], reply) == allowed);
    most = std::max(most, cramped.masks.memory());
    reply.push_back(allowed[random() % allowed.size()]);
    if (reply.back() == roomy.stop)
      reply.clear();
  }
  CHECK(most < 3 * small);
  CHECK(roomy.masks.memory() > 5 * small);
}

TEST_CASE("a damaged grammar is refused or followed, and harms no other") {
  words model;
  const std::string whole = bounded_record().grammar();
  CHECK_THROWS_WITH(model.allowed(std::make_shared<std::string>(whole.substr(0, 99)), {}),
                    mentions("malformed"));
  std::mt19937 random(3);
  int followed = 0;
  for (int round = 0; round < 400; ++round) {
    auto damaged = std::make_shared<std::string>(whole);
    (*damaged)[random() % whole.size()] = static_cast<char>(random() % (round % 2 == 0 ? 4 : 256));
    try {
      for (std::vector<token_id> reply; reply.size() < 20;) {
        const std::vector<token_id> allowed = model.allowed(damaged, reply);
        reply.push_back(allowed[random() % allowed.size()]);
      }
      ++followed;
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  CHECK((followed > 0 && followed < 400));
  CHECK(model.accepts_text(bounded_record(), R"({"a": ["", "x"], "b": "été"})"));
}

TEST_CASE("a mask that would take too long is given up") {
  boost::json::array choices;
  for (int length = 1; length <= 20'000; ++length)
    choices.push_back(boost::json::object{{"type", "string"}, {"maxLength", length}});
  words model;
  CHECK_THROWS_WITH(
      model.accepts_text(shape::json(boost::json::object{{"anyOf", choices}}, "schema"), "\"a\""),
      mentions("overlap"));
}

TEST_CASE("an engine keeps to a grammar, alone or in company, and a bad one costs only its reply") {
  const model_files files = read_folder(tiny_model("qwen2"));
  const auto write = [&files](std::vector<std::string> company) {
    const auto model = load_tiny(files);
    const auto options = [](const std::string& grammar) {
      return std::make_shared<sampling_options>(sampling_options{.seed = 4, .grammar = grammar});
    };
    const auto own = options(bounded_record().grammar());
    std::vector<token_id> tokens = some_tokens(5);
    std::string text;
    for (std::uint32_t computed = 0;;) {
      const auto known = static_cast<std::uint32_t>(tokens.size());
      forward_pass work;
      for (std::uint32_t slot = 0; slot <= company.size(); ++slot) {
        const bool last = slot == company.size();
        step_entry& entry =
            work.emplace_back(scoring(*model, tokens, last ? computed : 0, last ? known : 5, slot));
        entry.successors.clear();
        entry.samples = true;
        entry.sampling = last ? own : options(company[slot]);
        entry.history = std::make_shared<std::vector<token_id>>(
            tokens.begin(), last ? tokens.end() : tokens.begin() + 5);
        entry.prompt_tokens = 5;
      }
      const step_result result = model->run({work});
      for (std::size_t slot = 0; slot < company.size(); ++slot)
        REQUIRE(result.entries[slot].tokens.empty() == (company[slot] == "bad"));
      std::erase(company, "bad");
      computed = known;
      tokens.push_back(result.entries.back().tokens.at(0).token);
      if (std::ranges::count(files.card->stop_tokens, tokens.back()) > 0)
        return text;
      text += files.card->tokens.bytes(tokens.back());
    }
  };
  const std::string alone = write({});
  CHECK(boost::json::parse(alone).at("b").is_string());
  CHECK(write({"", "bad", shape::any_json_object().grammar()}) == alone);
}
