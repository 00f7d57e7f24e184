#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace troupe::tokenizing {

/// A regular expression from tokenizer.json. Those are written for Oniguruma; PCRE2 runs them here.
class pattern {
public:
  /// Throws std::invalid_argument for bad syntax, and for any that the two engines read
  /// differently.
  explicit pattern(std::string_view oniguruma_syntax);

  /// Calls `found(begin, end)` for each match in turn. `text` must be valid UTF-8.
  void for_each_match(std::string_view text,
                      const std::function<void(std::size_t, std::size_t)>& found) const;

  [[nodiscard]] bool occurs_in(std::string_view text) const;

private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

} // namespace troupe::tokenizing
