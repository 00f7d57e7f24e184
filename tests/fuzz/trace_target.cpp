// The input is the file.

#include "simulator/trace.hpp"
#include "tests/fuzz/target.hpp"

#include <algorithm>
#include <optional>

namespace troupe::fuzz {
namespace {

std::vector<std::string> seeds() {
  return {"request_id,arrival_timestamp,prompt_size,token_size\n7,0.5,12,3\n8,1e2,1.27E+02,4.00\n",
          "\xEF\xBB\xBFsep=;\r\nArrival Timestamp;Prompt Size;Token Size;Note\r\n"
          "1,5; 20 ;\"3\";\"a \"\"b\"\"\r\nc\"\r\n;;;\r\n0,25;1,0;2\r\n",
          "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,374,44\n"
          "2023/11/16T18:15:40+01:00,5,6\n",
          "TIMESTAMP\tContextTokens\tGeneratedTokens\r2024-05-10 00:00:00,009Z\t1\t2\r"};
}

std::optional<std::vector<cli::trace_request>> read(std::string_view text) {
  try {
    return cli::read_trace(as_file(text));
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    return std::nullopt;
  }
}

bool run(std::string_view input) {
  const auto requests = read(input);
  if (!requests)
    return false;
  expect(!requests->empty(), "a trace has a request");
  expect(std::ranges::is_sorted(*requests, {}, &cli::trace_request::arrival) &&
             requests->front().arrival >= duration(),
         "requests arrive in order, from time zero on");
  for (const cli::trace_request& request : *requests)
    expect(request.prompt_tokens > 0 && request.output_tokens > 0, "counts are positive");

  std::string from_windows;
  for (const char c : input) {
    if (c == '\n' && !from_windows.ends_with('\r'))
      from_windows += '\r';
    from_windows += c;
  }
  expect(read(from_windows + "\r\n\r\n") == requests, "line endings and blank lines do not matter");
  return true;
}

} // namespace

const target trace_target{seeds, run};

} // namespace troupe::fuzz
