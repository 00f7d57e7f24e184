// Serves a model inside this program, and streams its answer to each line of the input.
//   echo 'What is the capital of France?' | embedded_node HuggingFaceTB/SmolLM2-135M-Instruct
#include <troupe/troupe.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  troupe::node node(argc, argv); // It takes the flags of `troupe serve`.
  const boost::json::value model = node.request("/v1/models").at_pointer("/data/0/id");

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
