#include "model/decoder/fresh_pages.hpp"
#include "tests/model/model_support.hpp"
#include "tests/support/catch.hpp"

#include <string>
#include <vector>

using namespace troupe;
using namespace troupe::test;

namespace {

using page_list = std::vector<std::uint32_t>;

/// Three of its pages are as many bytes as may be written ahead.
engine_limits pool_of(std::uint32_t pages) {
  return {.pages = pages,
          .page_tokens = 16,
          .page_bytes = fresh_pages::lead_bytes / 3,
          .discard_group = 1};
}

page_list take_all(fresh_pages& fresh) {
  page_list pages;
  while (const auto page = fresh.take())
    pages.push_back(*page);
  return pages;
}

} // namespace

TEST_CASE("pages are written once, a little beyond the highest in use and within the pool") {
  fresh_pages fresh(pool_of(32));
  CHECK(take_all(fresh) == page_list{0, 1, 2});
  fresh.note({forward_pass{{.pages = {1, 0}}}});
  CHECK(take_all(fresh) == page_list{3, 4});
  fresh.note({forward_pass{{.window_pages = {9}}}});
  CHECK(take_all(fresh) == page_list{10, 11, 12});
  fresh.note({forward_pass{{.pages = {2}}, {.state_after = {19}}}});
  CHECK(take_all(fresh) == page_list{20, 21, 22});
  fresh.note({page_copies{.writes = {{.pages = {29}}}}});
  CHECK(take_all(fresh) == page_list{30, 31});
}

TEST_CASE("once memory runs short, the unused groups go back and no more are written") {
  engine_limits limits = pool_of(32);
  limits.discard_group = 2;
  fresh_pages fresh(limits);
  fresh.note({forward_pass{{.pages = {4}}}});
  CHECK(take_all(fresh) == page_list{5, 6, 7});
  CHECK(fresh.stop() == page_range{6, 2});
  fresh.note({forward_pass{{.pages = {6}}}});
  CHECK(take_all(fresh).empty());
  CHECK_FALSE(fresh.stop());
}

TEST_CASE("small pages are written for a long prompt, and none if all memory is there already") {
  engine_limits limits = pool_of(100'000);
  limits.page_bytes = 100;
  limits.discard_group = GENERATE(0U, 16U);
  fresh_pages fresh(limits);
  CHECK(take_all(fresh).size() == (limits.discard_group == 0 ? 0 : fresh_pages::lead_tokens / 16));
}

TEST_CASE("working ahead between two steps changes no result") {
  const model_files files = read_folder(tiny_model(GENERATE("llama", "gemma4", "qwen3_5")));
  const std::vector<token_id> tokens = some_tokens(40);
  const auto last_score = [&](bool works_ahead) {
    const auto model = load_tiny(files);
    model->run({forward_pass{scoring(*model, tokens, 0, 30)}});
    int pieces = 0;
    while (works_ahead && model->use_idle_time())
      ++pieces;
    CHECK((pieces > 0) == works_ahead);
    const step_result result = model->run({forward_pass{scoring(*model, tokens, 30, 40)}});
    return float{result.entries.at(0).tokens.back().log_probability};
  };
  CHECK(last_score(true) == last_score(false));
}
