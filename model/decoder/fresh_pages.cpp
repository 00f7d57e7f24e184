#include "model/decoder/fresh_pages.hpp"

#include <algorithm>
#include <variant>
#include <vector>

namespace troupe {

fresh_pages::fresh_pages(const engine_limits& limits) : pages_(limits.pages) {
  // Memory that cannot be given back was all supplied at the start.
  if (limits.discard_group > 0 && limits.page_bytes > 0)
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

} // namespace troupe
