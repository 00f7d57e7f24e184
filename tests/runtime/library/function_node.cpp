// The services that test_functions.py calls. WORKER names this process in their answers.
#include <troupe/troupe.hpp>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <thread>

namespace {

namespace json = boost::json;
using namespace std::chrono_literals;

/// An item is an object of orders: "hold" while a file exists, "throw", "refuse", "lose" an output,
/// or "break" the device in the first life of the worker that it names.
std::vector<json::value> obey(const std::string& worker, int life,
                              const std::vector<json::object>& items) {
  const auto cost_of = [](const json::object& item) {
    return item.contains("cost") ? item.at("cost").as_int64() : 1;
  };
  std::int64_t cost = 0;
  for (const json::object& item : items)
    cost += cost_of(item);
  std::vector<json::value> outputs;
  for (const json::object& item : items) {
    if (item.contains("hold")) {
      std::cerr << "holding\n";
      while (std::filesystem::exists(item.at("hold").as_string().c_str()))
        std::this_thread::sleep_for(1ms);
    }
    if (item.contains("throw"))
      throw std::out_of_range(item.at("throw").as_string().c_str());
    if (item.contains("refuse"))
      throw troupe::invalid_input(item.at("refuse").as_string().c_str());
    if (item.contains("break") && life == 1 && item.at("break").as_string() == worker)
      throw troupe::device_error("the card fell out");
    if (!item.contains("lose"))
      outputs.emplace_back(json::object{{"item", item},
                                        {"worker", worker},
                                        {"life", life},
                                        {"size", items.size()},
                                        {"cost", cost}});
  }
  return outputs;
}

std::vector<troupe::bytes> reverse(std::vector<troupe::bytes> items) {
  for (troupe::bytes& item : items)
    std::ranges::reverse(item.data);
  return items;
}

} // namespace

int main(int argc, char** argv) try {
  const char* worker = std::getenv("WORKER");
  const troupe::service<json::object, json::value> obedient{
      .name = "obey",
      .factory =
          [name = std::string(worker != nullptr ? worker : ""), lives = 0](
              const troupe::device_info&) mutable { return std::bind_front(obey, name, ++lives); },
      .max_batch_size = 16,
      .cost =
          [](const json::object& item) {
            return item.contains("cost") ? item.at("cost").to_number<std::uint32_t>() : 1;
          },
      .max_batch_cost = 100};
  auto hurried = obedient;
  hurried.name = "hurried";
  hurried.max_latency = 200ms;
  auto forgiving = hurried;
  forgiving.name = "forgiving";
  forgiving.fallback = "later";
  const troupe::service<troupe::bytes, troupe::bytes> raw{
      .name = "bytes/reverse", .factory = [](const troupe::device_info&) { return reverse; }};
  troupe::node(argc, argv, {obedient, hurried, forgiving, raw}).run_until_signal();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
