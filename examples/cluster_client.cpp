// Joins a cluster, and has custom_service measure each line of the input, with no HTTP.
//   echo 'two words' | cluster_client --no-http --cluster 127.0.0.1:0 --join 127.0.0.1:7470
#include "text_size.hpp"

#include <troupe/troupe.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  troupe::node node(argc, argv);
  if (!node.wait_for_service("measure", 30s))
    throw std::runtime_error("no node serves 'measure'");

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);)
    lines.push_back(line);
  for (const auto& size : node.submit<text_size>("measure", lines, {.deadline = 10s}).get()) {
    if (size.error() != nullptr)
      std::cout << "failed: " << size.error()->what() << '\n';
    else
      std::cout << size.value().words << " words, " << size.value().bytes << " bytes\n";
  }
} catch (const std::exception& error) {
  std::cerr << "cluster_client: " << error.what() << '\n';
  return 1;
}
