#include "text/tokenizer/pattern.hpp"

#include "base/errors.hpp"
#include "text/tokenizer/unicode.hpp"

#include <fmt/core.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace troupe::tokenizing {
namespace {

[[noreturn]] void refuse(std::string_view construct) {
  throw std::invalid_argument(fmt::format("uses {}, which is not supported", construct));
}

std::string_view through(std::string_view text, char last) {
  return text.substr(0, std::min(text.find(last), text.size() - 1) + 1);
}

/// Scripts are left out, because PCRE2 takes \p{Han} to cover their extensions too.
bool is_shared_property(std::string_view name) {
  const bool category = name.size() <= 4 && name.find_first_of("LMNPSZC") == 1;
  return category || name == "{Alphabetic}";
}

/// Moves the escape at the front of `rest` to `translated`.
void translate_escape(std::string_view& rest, std::string& translated) {
  auto escape = rest.substr(0, 1 + first_character(rest.substr(1)).size());
  const auto letter = static_cast<unsigned char>(escape.back());
  if (letter == 's' || letter == 'S') {
    // PCRE2's own \s includes U+180E, which has not been white space since Unicode 6.3.
    translated += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
  } else if (letter == 'p' || letter == 'P') {
    escape = through(rest, '}');
    if (!is_shared_property(escape.substr(2)))
      refuse(escape);
    translated += escape;
  } else if (rest.starts_with(R"(\x{)")) {
    escape = through(rest, '}');
    translated += escape;
  } else if (std::isalnum(letter) == 0 || escape.find_first_of("dDfnrt") == 1) {
    translated += escape;
  } else {
    refuse(escape);
  }
  rest.remove_prefix(escape.size());
}

void check_outside_class(std::string_view rest) {
  if (rest.starts_with("(?")) {
    constexpr std::array shared{"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    if (std::ranges::none_of(shared, [&](const char* group) { return rest.starts_with(group); }))
      refuse(rest.substr(0, 3));
  } else if (rest.starts_with("(*")) {
    refuse("(*");
  } else if (rest.starts_with('{')) {
    // To Oniguruma, {,n} is a count and {n,m}+ repeats one.
    const auto count = through(rest, '}');
    if (count.starts_with("{,"))
      refuse(count);
    if (rest.substr(count.size()).starts_with('+'))
      refuse(rest.substr(0, count.size() + 1));
  }
}

std::string to_pcre2_syntax(std::string_view rest) {
  if (rest.size() > 64 << 10)
    refuse("more than 64 KiB");
  std::string translated;
  bool in_class = false;
  while (!rest.empty()) {
    if (rest.front() == '\\') {
      translate_escape(rest, translated);
      continue;
    }
    if (!in_class)
      check_outside_class(rest);
    else if (rest.starts_with('[') || rest.starts_with("&&"))
      refuse("a nested or intersected character class");
    in_class = in_class ? rest.front() != ']' : rest.front() == '[';
    translated += rest.front();
    rest.remove_prefix(1);
  }
  return translated;
}

std::string describe_error(int code) {
  std::array<char, 256> message{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

template <class Resource>
auto owned(Resource* resource, void (*release)(Resource*)) {
  if (resource == nullptr)
    throw std::bad_alloc();
  return std::unique_ptr<Resource, void (*)(Resource*)>(resource, release);
}

} // namespace

pattern::pattern(std::string_view oniguruma_syntax) {
  const auto source = to_pcre2_syntax(oniguruma_syntax);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_)
    throw std::invalid_argument("is not a valid pattern: " + describe_error(error));
  // Where the system forbids generated code, pcre2_match interprets.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void pattern::for_each_match(std::string_view text,
                             const std::function<void(std::size_t, std::size_t)>& found) const {
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // The default allows ten million steps, which an honest match over a long run can exceed.
  const auto steps = std::min<std::size_t>(10'000'000 + 16 * text.size(), UINT32_MAX);
  pcre2_set_match_limit(limits.get(), static_cast<std::uint32_t>(steps));
  const auto* span = pcre2_get_ovector_pointer(match.get());

  for (std::size_t from = 0; from < text.size();) {
    const auto search = [&](std::uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         options | PCRE2_NO_UTF_CHECK, match.get(), limits.get());
    };
    int result = search(0);
    // A group that repeats over a long run outgrows the JIT's stack; the interpreter uses the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
      result = search(PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH)
      return;
    if (result < 0)
      throw invalid_input("the tokenizer's pattern gave up on this text: " +
                          describe_error(result));
    found(span[0], span[1]);
    from = span[1] + (span[0] == span[1] ? first_character(text.substr(span[1])).size() : 0);
  }
}

bool pattern::occurs_in(std::string_view text) const {
  bool occurs = false;
  for_each_match(text, [&](std::size_t, std::size_t) { occurs = true; });
  return occurs;
}

} // namespace troupe::tokenizing
