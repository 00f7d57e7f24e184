// Serves a model inside this program, and streams its answer to each line of the input.
// Its arguments are the name to ask for, and then those of `troupe serve`:
//   echo 'Hello' | embedded_node smol HuggingFaceTB/SmolLM2-135M-Instruct --alias smol
#include <troupe/troupe.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3)
    throw std::runtime_error("usage: embedded_node NAME ARGUMENTS...");
  const std::string model = argv[1];
  troupe::node node(std::vector<std::string>(argv + 2, argv + argc));
  if (!node.wait_for_service(model, std::chrono::seconds(30)))
    throw std::runtime_error("no node serves '" + model + "'");

  for (std::string question; std::getline(std::cin, question);) {
    const boost::json::object message{{"role", "user"}, {"content", question}};
    troupe::reply_stream reply = node.generate({{"model", model},
                                                {"messages", boost::json::array(1, message)},
                                                {"temperature", 0},
                                                {"max_tokens", 64}},
                                               {.deadline = std::chrono::minutes(1)});
    while (const auto part = reply.next())
      std::cout << part->text << std::flush;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "embedded_node: " << error.what() << '\n';
  return 1;
}
