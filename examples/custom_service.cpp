// A batch function as a service. Two processes share its work, and each answers for both:
//   custom_service --port 8080 --cluster 127.0.0.1:7470 &
//   custom_service --port 8081 --cluster 127.0.0.1:7471 --join 127.0.0.1:7470 &
//   curl http://127.0.0.1:8081/v1/services/measure -d '{"inputs": ["two words", "one"]}'
#include "text_size.hpp"

#include <troupe/troupe.hpp>

#include <iostream>
#include <iterator>
#include <sstream>

namespace {

std::vector<text_size> measure(const std::vector<std::string>& texts) {
  std::vector<text_size> sizes;
  for (const std::string& text : texts) {
    if (text.empty())
      throw troupe::invalid_input("The text is empty."); // Only this item fails.
    std::istringstream words(text);
    const auto count = std::distance(std::istream_iterator<std::string>(words), {});
    sizes.push_back({static_cast<std::size_t>(count), text.size()});
  }
  return sizes;
}

} // namespace

int main(int argc, char** argv) try {
  const troupe::service<std::string, text_size> service{
      .name = "measure",
      .factory = [](const troupe::device_info&) { return measure; },
      .max_batch_size = 64,
      .max_latency = std::chrono::seconds(5),
      .warm_up = {"a typical text"}};
  troupe::node(argc, argv, {service}).run_until_signal();
} catch (const std::exception& error) {
  std::cerr << "custom_service: " << error.what() << '\n';
  return 1;
}
