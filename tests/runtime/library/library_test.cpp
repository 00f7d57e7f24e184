#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>
#include <troupe/troupe.hpp>

#include <atomic>
#include <fstream>
#include <future>
#include <numeric>
#include <semaphore>
#include <thread>

using namespace std::chrono_literals;
using troupe::device_info;
using troupe::error_kind;
using troupe::node;
using troupe::registry_key;
namespace json = boost::json;

namespace {

using numbers = std::vector<int>;
using number_service = troupe::service<int, int>;
using words = std::vector<std::string>;

/// Only a failing test waits this long.
constexpr auto timeout = 60s;

words flags(words more = {}) {
  more.insert(more.end(), {"--no-http", "--log-level=off"});
  return more;
}

words member(const std::string& name, const node* seed = nullptr) {
  words more{"--name", name, "--cluster", "127.0.0.1:0", "--drain-timeout", "0s"};
  if (seed != nullptr)
    more.insert(more.end(), {"--join", seed->cluster_address()});
  return flags(more);
}

words tiny_model() {
  return flags({troupe::test::data_folder() / "models/qwen2", "--alias", "tiny", "--device", "cpu",
                "--threads", "1"});
}

template <class Function>
number_service serving(Function function) {
  return {.name = "f", .factory = [function](const device_info&) { return function; }};
}

numbers doubled(numbers items) {
  for (int& item : items)
    item *= 2;
  return items;
}

template <class Output>
std::optional<error_kind> kind_of(const troupe::result<Output>& outcome) {
  return outcome.error() != nullptr ? std::optional(outcome.error()->kind()) : std::nullopt;
}

template <class Action>
std::optional<error_kind> thrown_by(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (const troupe::call_error& error) {
    return error.kind();
  }
}

template <class Condition>
bool eventually(Condition holds) {
  const auto end = std::chrono::steady_clock::now() + timeout;
  for (; !holds(); std::this_thread::sleep_for(2ms))
    if (std::chrono::steady_clock::now() >= end)
      return false;
  return true;
}

/// A service that stays in the batch of item 0 until it is let go.
struct turnstile {
  number_service service() {
    return serving([this](const numbers& items) {
      seen += std::accumulate(items.begin(), items.end(), 0);
      if (items.front() == 0) {
        entered.release();
        std::ignore = opened.try_acquire_for(timeout);
      }
      return items;
    });
  }

  std::binary_semaphore entered{0};
  std::binary_semaphore opened{0};
  std::atomic<int> seen = 0;
};

} // namespace

TEST_CASE("a factory runs once, on the thread of its batches, and its warm-up precedes any call") {
  std::vector<std::thread::id> threads;
  numbers first_batch;
  const number_service service{.name = "f",
                               .factory =
                                   [&](const device_info& device) {
                                     if (device.name == "cpu" && !device.gpu)
                                       threads.push_back(std::this_thread::get_id());
                                     // NOLINTNEXTLINE(clang-analyzer-*Leaks): it is captured.
                                     return [&, unique = std::make_unique<int>()](numbers items) {
                                       if (threads.front() != std::this_thread::get_id())
                                         throw std::logic_error("another thread");
                                       if (first_batch.empty())
                                         first_batch = items;
                                       return doubled(std::move(items));
                                     };
                                   },
                               .warm_up = {7, 8}};
  node host(flags(), {service});
  CHECK(first_batch == numbers{7, 8});
  CHECK(host.call<int>("f", 21).value() == 42);
  CHECK(threads.size() == 1);
  CHECK(host.url().empty());
}

TEST_CASE("a node that cannot start says why") {
  const auto start = [](auto change, const words& more = {}) {
    number_service service = serving(doubled);
    change(service);
    const node host(flags(more), {service});
  };
  const auto as_it_is = [](number_service&) {};
  CHECK_THROWS_WITH(start(as_it_is, {"--prot", "1"}), mentions("Did you mean --port?"));
  CHECK_THROWS_WITH(node(words{"--port"}), "--port needs a value");
  CHECK_THROWS_WITH(start(as_it_is, {"model", "--alias", "f"}), mentions("another service"));
  CHECK_THROWS_WITH(start([](auto& each) { each.name = ""; }), mentions("the name must be"));
  CHECK_THROWS_WITH(start([](auto& each) { each.factory = {}; }), mentions("no factory"));
  CHECK_THROWS_WITH(start([](auto& each) { each.device = "gpu"; }), mentions("'gpu'"));
  CHECK_THROWS_WITH(start([](auto& each) { each.device = "cuda:999"; }),
                    mentions("f: cannot use cuda:999"));
  CHECK_THROWS_WITH(start([](auto& each) { each.max_batch_size = 0; }), mentions("max_batch_size"));
  CHECK_THROWS_WITH(start([](auto& each) {
                      each.factory = [](const device_info&) -> decltype(&doubled) { throw 1; };
                    }),
                    "f on cpu: an exception with no message");
  CHECK_THROWS_WITH(start([](auto& each) {
                      each = serving([](const numbers&) { return numbers{}; });
                      each.warm_up = {1};
                    }),
                    "f on cpu: The batch function gave 0 outputs for 1 input.");
  const troupe::service<int, std::string> wordy{
      .name = "f",
      .factory = [](const device_info&) { return [](const numbers&) { return words{}; }; },
      .fallback = std::string(20'000, 'x')};
  CHECK_THROWS_WITH(node(flags(), {wordy}), mentions("the fallback is larger than 16"));
}

TEST_CASE("an item that cannot be converted, either way, fails alone") {
  std::atomic<int> runs = 0;
  const auto invert = [&runs](std::vector<double> items) {
    ++runs;
    for (double& item : items)
      item = 1 / item;
    return items;
  };
  node host(flags(), {troupe::service<double, double>{
                         .name = "f", .factory = [&](const device_info&) { return invert; }}});
  const auto results = host.submit<double>("f", std::vector<json::value>{4, "four", 0, 0.3}).get();
  CHECK(results.at(0).value() == 0.25);
  CHECK(kind_of(results.at(1)) == error_kind::invalid_input);
  CHECK_THROWS_WITH(results.at(2).value(), mentions("infinity"));
  CHECK(results.at(3).value() == 1 / 0.3);
  CHECK(runs == 1);
  CHECK_THROWS_WITH(host.call<std::string>("f", 1).value(), mentions("not of the type asked for"));
  CHECK_THROWS_AS(host.call<double>("f", std::string("\xff")), troupe::invalid_input);
}

TEST_CASE("a call of the wrong name, kind or size is refused") {
  node host(tiny_model(), {serving(doubled)});
  CHECK(kind_of(host.call<int>("g", 1)) == error_kind::not_found);
  CHECK_THROWS_WITH(host.call<int>("tiny", 1).value(), mentions("is a model, not a function"));
  CHECK_THROWS_WITH(host.call<troupe::bytes>("f", troupe::bytes{}).value(), mentions("takes JSON"));
  CHECK_THROWS_WITH(host.generate({{"model", "f"}, {"prompt", "a"}}).next(),
                    mentions("is a function, not a model"));
  const auto too_many = host.submit<int>("f", numbers(2049)).get();
  CHECK(too_many.size() == 2049);
  CHECK_THROWS_WITH(too_many.back().value(), mentions("at most 2048"));
  CHECK(host.submit<int>("f", numbers{}).get().empty());
  CHECK(host.wait_for_service("tiny", 0s));
  CHECK_FALSE(host.wait_for_service("g", 1ms));
}

TEST_CASE("calls that are cancelled or dropped while they wait never run") {
  turnstile gate;
  node host(flags(), {gate.service()});
  auto running = host.submit<int>("f", numbers{0});
  gate.entered.acquire();
  auto cancelled = host.submit<int>("f", numbers{1});
  std::ignore = host.submit<int>("f", numbers{10});
  CHECK_FALSE(cancelled.wait_for(1ms));
  auto waiter = std::async([&] { return kind_of(cancelled.get().at(0)); });
  cancelled.cancel();
  CHECK(waiter.get() == error_kind::cancelled);
  // Its answer shows that the dispatcher has had all that came before.
  CHECK(kind_of(host.call<int>("f", 100, {.deadline = 20ms})) == error_kind::deadline_exceeded);
  gate.opened.release();
  CHECK(running.get().at(0).value() == 0);
  CHECK(host.call<int>("f", 1000, {.deadline = std::chrono::nanoseconds::max()}).value() == 1000);
  CHECK(gate.seen == 1000);
}

TEST_CASE("a deadline ends a call whose batch is running, with the fallback if there is one") {
  turnstile gate;
  number_service service = gate.service();
  service.fallback = -1;
  node host(flags(), {service});
  const auto late = host.call<int>("f", 0, {.deadline = 50ms});
  gate.opened.release();
  CHECK(late.is_fallback());
  CHECK(late.value() == -1);
  CHECK_FALSE(host.call<int>("f", 1).is_fallback());
}

TEST_CASE("a stop lets running calls finish, and later ones fail at once") {
  turnstile gate;
  auto host = std::make_unique<node>(flags(), std::vector<troupe::any_service>{gate.service()});
  auto running = host->submit<int>("f", numbers{0});
  gate.entered.acquire();
  auto stopping = std::async([&] { host->stop(); });
  CHECK(eventually([&] { return !host->wait_for_service("f", 0s); }));
  gate.opened.release();
  stopping.get();
  CHECK(kind_of(host->call<int>("f", 1)) == error_kind::unavailable);
  CHECK(thrown_by([&] { host->request("/status"); }) == error_kind::unavailable);
  CHECK(thrown_by([&] { std::ignore = host->list({"f"}); }) == error_kind::unavailable);
  CHECK_FALSE(host->wait_for_service("f", 1h));
  host.reset();
  CHECK(running.get().at(0).value() == 0);
}

TEST_CASE("every call that races with a stop is answered") {
  for (int round = 0; round < 10; ++round) {
    node host(flags({"--drain-timeout", "0s"}), {serving(doubled)});
    std::atomic<int> answered = 0;
    const auto call_until_refused = [&] {
      for (;; ++answered) {
        host.submit<int>("f", numbers{1}).cancel();
        thrown_by([&] { std::ignore = host.list({"f"}); });
        if (const auto failure = kind_of(host.call<int>("f", 1)))
          return *failure;
      }
    };
    std::array callers{std::async(call_until_refused), std::async(call_until_refused)};
    CHECK(eventually([&] { return answered > round; }));
    host.stop();
    for (auto& caller : callers)
      CHECK(caller.get() == error_kind::unavailable);
  }
}

TEST_CASE("a batch function cannot deadlock its node by calling it, and may stop it") {
  std::atomic<node*> own = nullptr;
  node host(flags(), {serving([&own](const numbers& items) {
              if (items.front() == 1)
                return numbers{own.load()->call<int>("f", 2).value()};
              own.load()->stop();
              return items;
            })});
  own = &host;
  CHECK_THROWS_WITH(host.call<int>("f", 1).value(), mentions("must not call a node"));
  CHECK(host.call<int>("f", 3).value() == 3);
  host.run_until_signal();
  CHECK(kind_of(host.call<int>("f", 1)) == error_kind::unavailable);
}

TEST_CASE("a node whose device keeps failing gives up, and says why") {
  node host(flags(),
            {serving([](const numbers&) -> numbers { throw troupe::device_error("melted"); })});
  CHECK(eventually([&] {
    return kind_of(host.call<int>("f", 1)) && thrown_by([&] { std::ignore = host.list({"f"}); });
  }));
  CHECK_THROWS_WITH(host.run_until_signal(), mentions("melted"));
}

TEST_CASE("a node leaves the program's signals, limits and logger alone") {
  const auto process_settings = [] {
    std::string kept;
    std::ifstream status("/proc/thread-self/status");
    for (std::string line; std::getline(status, line);)
      if (line.starts_with("SigBlk") || line.starts_with("SigIgn") || line.starts_with("SigCgt"))
        kept += line;
    std::ifstream limits("/proc/self/limits");
    return kept + std::string(std::istreambuf_iterator(limits), {});
  };
  std::thread([] {}).join(); // With its first thread, glibc takes signals of its own.
  const auto lines = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(10);
  const auto logger = std::make_shared<spdlog::logger>("program", lines);
  spdlog::set_default_logger(logger);
  spdlog::set_level(spdlog::level::trace);
  const std::string before = process_settings();
  const node host({"--port", "0", "--cluster", "127.0.0.1:0"}, {serving(doubled)});
  CHECK(host.url().starts_with("http://127.0.0.1:"));
  CHECK(process_settings() == before);
  CHECK(spdlog::default_logger() == logger);
  CHECK(logger->level() == spdlog::level::trace);
  CHECK(lines->last_formatted().empty());
}

TEST_CASE("large raw items reach another node and come back unchanged") {
  using items = std::vector<troupe::bytes>;
  const node worker(member("worker"), {troupe::service<troupe::bytes, troupe::bytes>{
                                          .name = "echo", .factory = [](const device_info&) {
                                            return [](items batch) { return batch; };
                                          }}});
  node client(member("client", &worker));
  REQUIRE(client.wait_for_service("echo", timeout));
  items sent(6, {std::string(12 << 20, '\xff')}); // Together, more than a frame holds.
  for (std::size_t index = 0; index < sent.size(); ++index)
    sent[index].data[index] = '\0';
  const auto results = client.submit<troupe::bytes>("echo", sent).get();
  for (std::size_t index = 0; index < sent.size(); ++index)
    CHECK((results.at(index).value() == sent[index]));
  sent[0].data.resize((16 << 20) + 1);
  CHECK_THROWS_WITH(client.call<troupe::bytes>("echo", sent[0]).value(), mentions("larger than"));
}

TEST_CASE("a stream gives the text of the same request answered whole, however late it is read") {
  node host(tiny_model());
  const json::object body{{"model", "tiny"}, {"prompt", "Once"}, {"max_tokens", 100},
                          {"n", 16},         {"temperature", 0}, {"ignore_eos", true}};
  troupe::reply_stream stream = host.generate(body);
  const json::value whole = host.request("/v1/completions", body);
  std::string text;
  while (const auto part = stream.next())
    if (part->chunk.at("choices").at(0).at("index") == 15)
      text += part->text;
  CHECK(text == whole.at_pointer("/choices/15/text").as_string());
  CHECK_FALSE(text.empty());
  CHECK_FALSE(stream.next());
}

TEST_CASE("a generation that is cancelled, dropped or past its deadline frees its pages") {
  const troupe::test::scratch_folder folder;
  folder.write("config.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 64,
    "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2,
    "max_position_embeddings": 524288})");
  node host(flags({folder.path(), "--random-weights", "--alias", "endless", "--device", "cpu",
                   "--threads", "1"}));
  const json::object body{{"model", "endless"}, {"prompt", "Once"}, {"max_tokens", 500'000}};
  troupe::reply_stream cancelled = host.generate(body);
  CHECK(cancelled.next());
  cancelled.cancel();
  CHECK(thrown_by([&] { std::ignore = cancelled.next(); }) == error_kind::cancelled);
  CHECK(host.generate(body).next());
  CHECK(thrown_by([&] { std::ignore = host.generate(body, {.deadline = 0s}).next(); }) ==
        error_kind::deadline_exceeded);
  CHECK(eventually([&] {
    const json::value load = host.request("/status").at_pointer("/instances/0");
    return load.at("served").to_number<int>() >= 2 && load.at("running") == 0 &&
           load.at("waiting") == 0 && load.at("kv_used_tokens") == 0;
  }));
}

TEST_CASE("declarations are found by key and by prefix, and never hide an instance") {
  node host(flags({"--name", "host"}), {serving(doubled)});
  CHECK(host.declare({{"ffn", {3, 7}}, {"ffn", {4, 1}}, {"f", {0}}}, 1h, "mine") ==
        std::vector{true, true, true});
  const auto found = host.look_up({{"ffn", {9}}, {"ffn", {3, 7}}, {"f", {0}}});
  CHECK(found.at(0).empty());
  CHECK(found.at(1).at(0).value == "mine");
  CHECK(found.at(1).at(0).owner == "host");
  CHECK(found.at(2).at(0).is_instance != found.at(2).at(1).is_instance);
  CHECK(host.look_up({{"ffn", {3, 7}}}, 2h).at(0).empty());
  CHECK(host.list({"ffn"}).size() == 2);
  CHECK(host.list({"ffn", {4}}).at(0).key == registry_key{"ffn", {4, 1}});

  host.withdraw({{"f", {0}}, {"ffn", {3, 7}}});
  CHECK(host.list({"f"}).at(0).is_instance);
  CHECK(host.call<int>("f", 1).value() == 2);
  host.declare({{"ffn", {4, 1}}}, 1ms);
  CHECK(eventually([&] { return host.list({"ffn"}).empty(); }));
}

TEST_CASE("a bad declaration is refused by name, and a node holds only so many") {
  node host(flags());
  CHECK_THROWS_WITH(host.declare({{"good", {1}}, {"bare"}}, 1s), mentions("'bare'"));
  CHECK(host.list({"good"}).empty());
  CHECK_THROWS_WITH(host.declare({{"a", {1}}}, 0s), mentions("lifetime"));
  CHECK_THROWS_WITH(host.declare({{"a", {1}}}, 1s, std::string(1025, 'x')), mentions("1024"));
  std::vector<registry_key> keys;
  keys.reserve(4096);
  for (std::uint32_t index = 0; index < 4096; ++index)
    keys.push_back({"a", {index}});
  CHECK(host.declare(keys, 1h) == std::vector(4096, true));
  CHECK(host.declare({{"b", {0}}, {"a", {0}}}, 1h) == std::vector{false, true});
  host.withdraw({{"a", {0}}});
  CHECK(host.declare({{"b", {0}}}, 1h).at(0));
}

TEST_CASE("a node that joins later learns the live declarations, until their owner leaves") {
  node first(member("first"));
  first.declare({{"Qwen/Qwen2.5", {1}}}, 1h, "early");
  node second(member("second", &first));
  const auto seen = [&second] { return second.list({"Qwen/Qwen2.5"}); };
  REQUIRE(eventually([&] { return seen().size() == 1; }));
  CHECK(seen().at(0).value == "early");
  CHECK(second.look_up({{"Qwen/Qwen2.5", {1}}}, 50min).at(0).size() == 1);

  second.declare({{"Qwen/Qwen2.5", {1}}}, 1h, "late");
  CHECK(eventually([&] { return first.list({"Qwen/Qwen2.5"}).size() == 2; }));
  first.stop();
  REQUIRE(eventually([&] { return seen().size() == 1; }));
  CHECK(seen().at(0).owner == "second");
}
