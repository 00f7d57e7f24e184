// Troupe's side of tests/reference/compare_templates.py. Reads {"template", "now", "chats"} from
// a file, and prints a list with {"text"} or {"error"} for each chat's variables.

#include "base/errors.hpp"
#include "base/files.hpp"
#include "text/chat_template/chat_template.hpp"

#include <boost/json/serialize.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2)
    throw std::runtime_error("usage: render_chats JOB.json");
  const boost::json::value job = troupe::read_json_file(argv[1]);
  const troupe::chat_template compiled(job.at("template").as_string());
  const auto now = std::chrono::system_clock::from_time_t(job.at("now").as_int64());
  boost::json::array results;
  for (const auto& variables : job.at("chats").as_array()) {
    auto& result = results.emplace_back(boost::json::object()).as_object();
    try {
      const std::string text = compiled.render(variables.as_object(), now).text;
      result["text"] = text;
    } catch (const troupe::invalid_input& error) {
      result["error"] = error.what();
    }
  }
  std::cout << boost::json::serialize(results) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
