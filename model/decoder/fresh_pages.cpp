#include "model/decoder/fresh_pages.hpp"

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

namespace troupe {

fresh_pages::fresh_pages(const engine_limits& limits)
    : pages_(limits.pages), group_(limits.discard_group) {
  // Memory that cannot be given back was all supplied at the start.
  if (group_ > 0 && limits.page_bytes > 0)
    lead_ = std::min(limits.groups.pages_for(lead_tokens, limits.batch_tokens, limits.page_tokens),
                     lead_bytes / limits.page_bytes);
}

void fresh_pages::note(const step& work) {
  const auto use = [this](const std::vector<std::uint32_t>& pages) {
    if (!pages.empty())
      used_ = std::max(used_, std::ranges::max(pages) + 1);
  };
  for (const step_entry& entry : work.entries()) {
    use(entry.pages);
    use(entry.window_pages);
    use(entry.state_after);
  }
  if (const auto* copies = std::get_if<page_copies>(&work.work))
    for (const page_copy& write : copies->writes)
      use(write.pages);
  written_ = std::max(written_, used_);
}

std::optional<std::uint32_t> fresh_pages::take() {
  if (written_ >= std::min(pages_, used_ + lead_))
    return std::nullopt;
  return written_++;
}

std::optional<page_range> fresh_pages::stop() {
  if (std::exchange(lead_, 0) == 0)
    return std::nullopt;
  const std::uint32_t first = (used_ + group_ - 1) / group_ * group_;
  return first < written_ ? std::optional(page_range{first, written_ - first}) : std::nullopt;
}

} // namespace troupe
