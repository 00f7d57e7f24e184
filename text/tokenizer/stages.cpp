#include "text/tokenizer/stages.hpp"

#include "text/tokenizer/bert_text.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/setting.hpp"
#include "text/tokenizer/unicode.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <utility>

namespace troupe::tokenizing {
namespace {

/// What a ByteLevel step splits by, when it splits: the pattern of GPT-2.
constexpr std::string_view byte_level_words =
    R"('(?:s|t|re|ve|m|ll|d)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";

std::string run_all(const std::vector<rewrite>& steps, std::string_view text) {
  std::string result(text);
  for (const auto& step : steps)
    result = step(result);
  return result;
}

rewrite replacing(std::string_view from, std::string_view to) {
  return [from = std::string(from), to = std::string(to)](std::string_view text) {
    return replace_all(text, from, to);
  };
}

/// How many times longer the steps of one stage may make a text. Unchecked, a few dozen that each
/// double it would fill the memory.
class growth_limit {
public:
  void add(const setting& step, double factor) {
    product_ *= std::max(factor, 1.0);
    if (product_ > 100)
      step.refuse("could, with the steps before it, make a text more than 100 times longer");
  }

private:
  double product_ = 1;
};

double length_of(const setting& text) {
  return static_cast<double>(text.text().size());
}

rewrite read_replace(const setting& step, growth_limit& growth) {
  const auto from = step["pattern"]["String"];
  if (!from.present() || from.text().empty())
    step["pattern"].refuse_as_unsupported();
  growth.add(step, length_of(step["content"]) / length_of(from));
  return replacing(from.text(), step["content"].text());
}

struct metaspace {
  std::string marker;
  bool marks_first = true;
  bool marks_others = true;

  explicit metaspace(const setting& step) : marker(step["replacement"].text()) {
    if (marker.empty() || first_character(marker) != marker)
      step["replacement"].refuse("must be one character");
    const auto scheme = step["prepend_scheme"];
    scheme.require_one_of({R"("always")", R"("first")", R"("never")"});
    const auto name = scheme.present() ? scheme.text() : "always";
    marks_first = name != "never" && step["add_prefix_space"].flag(true);
    marks_others = marks_first && name == "always";
  }
};

enum class kept { all, matches, gaps };

auto splitting_by(const pattern& delimiter, kept keep = kept::all) {
  return [delimiter, keep](piece text, const piece_sink& next) {
    std::size_t done = 0;
    delimiter.for_each_match(text.text, [&](std::size_t begin, std::size_t end) {
      if (keep != kept::matches && begin > done)
        next(text.part(done, begin));
      if (keep != kept::gaps)
        next(text.part(begin, end));
      done = end;
    });
    if (keep != kept::matches)
      next(text.part(done, text.text.size()));
  };
}

std::string decode_byte_level(std::string_view token) {
  return from_byte_alphabet(token).value_or(std::string(token));
}

std::string decode_byte_fallback(std::string_view token) {
  unsigned char byte = 0;
  if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
      std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
    return {static_cast<char>(byte)};
  return std::string(token);
}

} // namespace

normalizer::normalizer(const setting& stage) {
  growth_limit growth;
  for (const auto& step : stage.steps("normalizers")) {
    const auto type = step["type"].text();
    if (type == "NFC") {
      growth.add(step, 3);
      steps_.emplace_back(to_nfc);
    } else if (type == "Replace") {
      steps_.push_back(read_replace(step, growth));
    } else if (type == "BertNormalizer") {
      growth.add(step, 3);
      const bool lowers_case = step["lowercase"].flag(true);
      steps_.emplace_back(
          bert_normalizer{.cleans = step["clean_text"].flag(true),
                          .parts_ideographs = step["handle_chinese_chars"].flag(true),
                          .strips_accents = step["strip_accents"].flag(lowers_case),
                          .lowers_case = lowers_case});
    } else if (type == "Lowercase") {
      growth.add(step, 1.5);
      steps_.emplace_back(bert_normalizer{.lowers_case = true});
    } else if (type == "Prepend") {
      growth.add(step, 1 + length_of(step["prepend"]));
      steps_.emplace_back([prefix = std::string(step["prepend"].text())](std::string_view text) {
        return text.empty() ? std::string() : prefix + std::string(text);
      });
    } else {
      step["type"].refuse_as_unsupported();
    }
  }
}

std::string normalizer::apply(std::string_view text) const {
  return run_all(steps_, text);
}

pre_tokenizer::pre_tokenizer(const setting& stage) {
  growth_limit growth;
  for (const auto& step : stage.steps("pretokenizers")) {
    const auto type = step["type"].text();
    if (type == "Split") {
      add_split(step);
    } else if (type == "ByteLevel") {
      growth.add(step, 4); // A space before each byte, and two bytes to spell each.
      add_byte_level(step);
    } else if (type == "Metaspace") {
      add_metaspace(step);
      growth.add(step, 1 + length_of(step["replacement"]));
    } else if (type == "BertPreTokenizer") {
      steps_.emplace_back(split_as_bert);
    } else if (type == "Digits") {
      const bool one_by_one = step["individual_digits"].flag(false);
      steps_.emplace_back(splitting_by(pattern(one_by_one ? R"(\p{N})" : R"(\p{N}+)")));
    } else {
      step["type"].refuse_as_unsupported();
    }
  }
}

void pre_tokenizer::add_split(const setting& step) {
  step["behavior"].require_one_of({R"("Isolated")", R"("Removed")"});
  auto keep = kept::all;
  if (step["behavior"].text() == "Removed")
    keep = step["invert"].flag(false) ? kept::matches : kept::gaps;
  const auto regex = step["pattern"]["Regex"];
  if (!regex.present())
    step["pattern"].refuse_as_unsupported();
  try {
    steps_.emplace_back(splitting_by(pattern(regex.text()), keep));
  } catch (const std::invalid_argument& fault) {
    regex.refuse(fault.what());
  }
}

void pre_tokenizer::add_byte_level(const setting& step) {
  if (step["add_prefix_space"].flag(true))
    steps_.emplace_back([](piece text, const piece_sink& next) {
      const auto spaced = (text.text.starts_with(' ') ? "" : " ") + std::string(text.text);
      next({spaced, text.starts_input});
    });
  if (step["use_regex"].flag(true))
    steps_.emplace_back(splitting_by(pattern(byte_level_words)));
  steps_.emplace_back([](piece word, const piece_sink& next) {
    next({to_byte_alphabet(word.text), word.starts_input});
  });
}

void pre_tokenizer::add_metaspace(const setting& step) {
  const bool splits = step["split"].flag(true);
  steps_.emplace_back([rule = metaspace(step), splits](piece text, const piece_sink& next) {
    auto marked = replace_all(text.text, " ", rule.marker);
    if ((text.starts_input ? rule.marks_first : rule.marks_others) &&
        !marked.starts_with(rule.marker))
      marked.insert(0, rule.marker);
    const piece whole{marked, text.starts_input};
    for (std::size_t begin = 0; begin < marked.size();) {
      const auto end = splits ? marked.find(rule.marker, begin + 1) : std::string::npos;
      next(whole.part(begin, std::min(end, marked.size())));
      begin = end;
    }
  });
}

void pre_tokenizer::run_from(std::size_t step, piece text, const piece_sink& word) const {
  if (text.text.empty())
    return;
  if (step == steps_.size()) {
    word(text);
    return;
  }
  const auto next = [&](piece part) { run_from(step + 1, part, word); };
  steps_[step](text, std::cref(next)); // By reference, so that no word costs an allocation.
}

post_processor::post_processor(const setting& stage, std::size_t vocabulary_size) {
  const auto known = [&](const setting& id) {
    if (id.integer() < 0 || std::cmp_greater_equal(id.integer(), vocabulary_size))
      id.refuse("is not in the vocabulary");
    return static_cast<token_id>(id.integer());
  };
  const auto id_in = [&](const setting& pair) {
    if (pair.items().size() != 2)
      pair.refuse("must be a token and its id");
    return known(pair.items().back());
  };
  int templates = 0;
  for (const auto& step : stage.steps("processors")) {
    step["type"].require_one_of(
        {R"("ByteLevel")", R"("TemplateProcessing")", R"("BertProcessing")"});
    if (step["type"].text() == "ByteLevel")
      continue; // It only adjusts offsets.
    if (++templates > 1)
      stage.refuse("has more than one step that adds tokens");
    if (step["type"].text() == "BertProcessing") {
      before_ = {id_in(step["cls"])};
      after_ = {id_in(step["sep"])};
      continue;
    }
    int texts = 0;
    for (const auto& item : step["single"].items()) {
      if (item["Sequence"].present()) {
        ++texts;
        continue;
      }
      for (const auto& id :
           step["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items())
        (texts == 0 ? before_ : after_).push_back(known(id));
      if (before_.size() + after_.size() > 100)
        step["single"].refuse("adds more than 100 tokens");
    }
    if (texts != 1)
      step["single"].refuse("must hold the text exactly once");
  }
}

void post_processor::apply(std::vector<token_id>& ids, bool doubling) const {
  const bool already_opened = std::ranges::mismatch(before_, ids).in1 == before_.end();
  if (doubling || !already_opened)
    ids.insert(ids.begin(), before_.begin(), before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
}

decoder::decoder(const setting& stage) {
  bool fused = false;
  growth_limit growth;
  for (const auto& step : stage.steps("decoders")) {
    const auto type = step["type"].text();
    if (type == "Strip" && fused && !strips_leading_space_) {
      step["content"].require_one_of({R"(" ")"});
      step["start"].require_one_of({"0", "1"});
      step["stop"].require_one_of({"0"});
      strips_leading_space_ = step["start"].integer() == 1;
    } else if (type == "Fuse") {
      fused = true;
    } else if (fused || type == "Strip") {
      step["type"].refuse("\"" + std::string(type) + "\" is not supported at this position");
    } else if (type == "ByteLevel") {
      steps_.emplace_back(decode_byte_level);
      fused = true;
    } else if (type == "WordPiece") {
      steps_.emplace_back([prefix = std::string(step["prefix"].text())](std::string_view token) {
        return token.starts_with(prefix) ? std::string(token.substr(prefix.size()))
                                         : " " + std::string(token);
      });
      if (step["cleanup"].flag(true))
        for (const std::string_view spaced :
             {" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're"})
          steps_.push_back(replacing(spaced, spaced.substr(1)));
      strips_leading_space_ = true;
    } else if (type == "ByteFallback") {
      steps_.emplace_back(decode_byte_fallback);
    } else if (type == "Replace") {
      steps_.push_back(read_replace(step, growth));
    } else if (type == "Metaspace") {
      const metaspace rule(step);
      steps_.push_back(replacing(rule.marker, " "));
      strips_leading_space_ = rule.marks_first;
    } else {
      step["type"].refuse_as_unsupported();
    }
  }
  if (steps_.empty())
    stage.refuse_as_unsupported();
}

std::string decoder::bytes_of(std::string_view spelling) const {
  return run_all(steps_, spelling);
}

} // namespace troupe::tokenizing
