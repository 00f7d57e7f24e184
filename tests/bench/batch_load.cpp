// The services and the load generators of batching.py.
//   batch_load serve FLAGS...              the services, in a node with those flags
//   batch_load library RATE SECONDS        Poisson arrivals through the library
//   batch_load http RATE SECONDS PORT PATH BODY CONNECTIONS    the same over HTTP, on loopback
//   batch_load lone BYTES COUNT [SEED]     one request at a time, in this node or through SEED
#include <boost/json/serialize.hpp>
#include <troupe/troupe.hpp>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <thread>

namespace {

using namespace std::chrono_literals;
using steady = std::chrono::steady_clock;
using instant = steady::time_point;

constexpr auto limit = 100ms;
/// Arrivals in this time are sent but not counted.
constexpr auto lead_in = 1s;

double milliseconds(steady::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

/// Waits as for an accelerator: 5 ms, and 0.1 ms for each item.
void take_time(std::size_t items) {
  std::this_thread::sleep_for(5ms + items * 100us);
}

std::vector<troupe::any_service> services() {
  const auto numbers = [](const troupe::device_info&) {
    prctl(PR_SET_TIMERSLACK, 1);
    return [](std::vector<int> items) {
      take_time(items.size());
      return items;
    };
  };
  // Each output is as large as its input, and begins with the time that the function took.
  const auto blobs = [](const troupe::device_info&) {
    return [](std::vector<troupe::bytes> items) {
      const instant start = steady::now();
      take_time(items.size());
      const double taken = milliseconds(steady::now() - start);
      for (troupe::bytes& item : items)
        std::memcpy(item.data.data(), &taken, std::min(sizeof taken, item.data.size()));
      return items;
    };
  };
  return {troupe::service<int, int>{
              .name = "work", .factory = numbers, .max_latency = limit, .warm_up = {1, 2, 3, 4}},
          troupe::service<troupe::bytes, troupe::bytes>{
              .name = "blob", .factory = blobs, .max_latency = limit}};
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.empty() ? 0 : values[std::size_t(share * double(values.size() - 1))];
}

/// An open load. A request's time counts from when it was due, however late it was sent.
class load {
public:
  load(double rate, double seconds) : seconds_(seconds), gaps_(rate) {}

  [[nodiscard]] bool has_more() const {
    return milliseconds(due_ - counted_from_) < seconds_ * 1e3;
  }
  [[nodiscard]] instant due() const { return due_; }
  instant take() {
    offered_ += due_ >= counted_from_ ? 1 : 0;
    return std::exchange(due_, due_ + std::chrono::nanoseconds(std::lround(gaps_(random_) * 1e9)));
  }

  void note_answer(instant due) {
    if (due >= counted_from_)
      times_.push_back(milliseconds(steady::now() - due));
  }

  void report() const {
    const auto in_time =
        std::ranges::count_if(times_, [](double time) { return time <= milliseconds(limit); });
    std::cout << boost::json::object{{"offered", offered_ / seconds_},
                                     {"answered", double(times_.size()) / seconds_},
                                     {"in_time", double(in_time) / seconds_},
                                     {"p50_ms", percentile(times_, 0.5)},
                                     {"p99_ms", percentile(times_, 0.99)}}
              << '\n';
  }

private:
  double seconds_;
  std::exponential_distribution<double> gaps_;
  std::mt19937_64 random_{std::random_device{}()};
  instant due_ = steady::now();
  instant counted_from_ = due_ + lead_in;
  double offered_ = 0;
  std::vector<double> times_;
};

/// Answers are collected in order, which can only overstate their times.
void load_library(double rate, double seconds) {
  troupe::node node({"--no-http", "--log-level", "error"}, services());
  load arrivals(rate, seconds);
  std::deque<std::pair<instant, troupe::pending_call<int>>> calls;
  while (arrivals.has_more() || !calls.empty()) {
    while (arrivals.has_more() && arrivals.due() <= steady::now())
      calls.emplace_back(arrivals.take(), node.submit<int>("work", std::vector{1}));
    const instant wake = arrivals.has_more() ? arrivals.due() : steady::now() + limit;
    if (calls.empty())
      std::this_thread::sleep_until(wake);
    for (; !calls.empty() && calls.front().second.wait_for(wake - steady::now()); calls.pop_front())
      if (calls.front().second.get().front().error() == nullptr)
        arrivals.note_answer(calls.front().first);
  }
  arrivals.report();
}

/// One request at a time on each connection, and a new connection whenever none is free.
class http_load {
public:
  http_load(std::uint16_t port, const std::string& path, const std::string& body,
            std::size_t max_clients)
      : port_(port), max_clients_(max_clients),
        request_("POST " + path +
                 " HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
                 "Content-Length: " +
                 std::to_string(body.size()) + "\r\n\r\n" + body) {}

  void run(load arrivals) {
    std::array<epoll_event, 256> ready{};
    for (instant last_sent = steady::now();
         arrivals.has_more() ||
         (free_.size() < clients_.size() && steady::now() < last_sent + 2s);) {
      for (; arrivals.has_more() && arrivals.due() <= steady::now(); last_sent = steady::now())
        send(arrivals.take());
      const int count = epoll_wait(poller_, ready.data(), static_cast<int>(ready.size()), 1);
      for (int index = 0; index < count; ++index)
        receive(ready[index].data.u64, arrivals);
    }
    arrivals.report();
  }

private:
  struct client {
    int socket = -1;
    instant due;
    std::string reply;
  };

  /// A request that finds every connection busy is lost.
  void send(instant due) {
    if (free_.empty() && clients_.size() < max_clients_)
      connect_client();
    if (free_.empty())
      return;
    client& chosen = clients_[free_.back()];
    free_.pop_back();
    chosen.due = due;
    ::send(chosen.socket, request_.data(), request_.size(), MSG_NOSIGNAL);
  }

  void connect_client() {
    const int made = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in server{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}, {}};
    if (connect(made, reinterpret_cast<const sockaddr*>(&server), sizeof server) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot connect");
    const int on = 1;
    setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    epoll_event wanted{EPOLLIN, {.u64 = clients_.size()}};
    epoll_ctl(poller_, EPOLL_CTL_ADD, made, &wanted);
    free_.push_back(clients_.size());
    clients_.push_back({made});
  }

  void receive(std::size_t index, load& arrivals) {
    client& from = clients_[index];
    std::array<char, 4096> buffer;
    const ssize_t size = read(from.socket, buffer.data(), buffer.size());
    if (size <= 0) {
      close(from.socket);
      std::erase(free_, index);
      return;
    }
    from.reply.append(buffer.data(), size);
    const std::size_t head = from.reply.find("\r\n\r\n");
    const char* length = strcasestr(from.reply.c_str(), "content-length:");
    if (head == std::string::npos || length == nullptr ||
        from.reply.size() < head + 4 + std::strtoul(std::strchr(length, ':') + 1, nullptr, 10))
      return;
    if (from.reply.starts_with("HTTP/1.1 200"))
      arrivals.note_answer(from.due);
    from.reply.clear();
    free_.push_back(index);
  }

  std::uint16_t port_;
  std::size_t max_clients_;
  std::string request_;
  int poller_ = epoll_create1(0);
  std::vector<client> clients_;
  std::vector<std::size_t> free_;
};

void time_lone(std::size_t size, int count, const std::string& seed) {
  std::vector<std::string> flags{"--no-http", "--log-level", "error"};
  if (!seed.empty())
    flags.insert(flags.end(), {"--cluster", "127.0.0.1:0", "--join", seed});
  troupe::node node(flags, seed.empty() ? services() : std::vector<troupe::any_service>{});
  if (!node.wait_for_service("blob", 10s))
    throw std::runtime_error("no node serves 'blob'");
  std::vector<double> added;
  for (int turn = 0; turn < count; ++turn) {
    std::this_thread::sleep_for(2ms);
    troupe::bytes item{std::string(size, 'x')};
    const instant start = steady::now();
    const troupe::bytes output = node.call<troupe::bytes>("blob", std::move(item)).value();
    double inside = 0;
    std::memcpy(&inside, output.data.data(), sizeof inside);
    added.push_back(milliseconds(steady::now() - start) - inside);
  }
  std::cout << boost::json::object{{"p50_ms", percentile(added, 0.5)},
                                   {"p99_ms", percentile(added, 0.99)}}
            << '\n';
}

} // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "serve")
    troupe::node(argc - 1, argv + 1, services()).run_until_signal();
  else if (words.at(0) == "library")
    load_library(std::stod(words.at(1)), std::stod(words.at(2)));
  else if (words.at(0) == "http")
    http_load(static_cast<std::uint16_t>(std::stoul(words.at(3))), words.at(4), words.at(5),
              std::stoul(words.at(6)))
        .run(load(std::stod(words.at(1)), std::stod(words.at(2))));
  else
    time_lone(std::max(std::stoul(words.at(1)), sizeof(double)), std::stoi(words.at(2)),
              words.size() > 3 ? words[3] : "");
} catch (const std::exception& error) {
  std::cerr << "batch_load: " << error.what() << '\n';
  return 1;
}
