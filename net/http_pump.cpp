#include "net/http_pump.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace troupe::net {

class http_pump::worker {
public:
  explicit worker(std::function<void(pump_news)> listener)
      : listener_(std::move(listener)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void post(pump_orders orders) {
    {
      const std::scoped_lock lock(mutex_);
      inbox_.push_back(std::move(orders));
    }
    posted_.notify_one();
    client_.wake();
  }

private:
  struct flow {
    std::uint64_t received = 0;
    std::uint64_t allowance = 0;
    std::stop_source cancel;
  };

  void run(const std::stop_token& stop) {
    const std::stop_callback wake_to_stop(stop, [this] { client_.wake(); });
    while (!stop.stop_requested()) {
      for (pump_orders& orders : take_orders(stop))
        apply(std::move(orders));
      if (!flows_.empty())
        client_.poll(std::chrono::seconds(1));
      if (!news_.empty())
        listener_(std::exchange(news_, {}));
    }
  }

  /// Takes the new orders, and sleeps while there is nothing to transfer.
  std::vector<pump_orders> take_orders(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [this] { return !inbox_.empty() || !flows_.empty(); });
    return std::exchange(inbox_, {});
  }

  void apply(pump_orders orders) {
    for (auto& [id, request] : orders.starts)
      start(id, std::move(request));
    for (const auto& [id, bytes] : orders.allowances)
      if (const auto found = flows_.find(id); found != flows_.end())
        found->second.allowance = bytes;
    for (const transfer_id id : orders.cancels)
      if (const auto found = flows_.find(id); found != flows_.end())
        found->second.cancel.request_stop();
  }

  void start(transfer_id id, http_request request) {
    flow& started = flows_[id];
    http_reader reader{.on_head = [this, id](const http_head& head) { news_[id].head = head; },
                       .on_body =
                           [this, id, &started](std::string_view bytes) {
                             started.received += bytes.size();
                             news_[id].bytes += bytes;
                           },
                       .is_full = [&started] { return started.received >= started.allowance; }};
    try {
      client_.start(
          std::move(request), std::move(reader),
          [this, id](const std::exception_ptr& error) { end(id, error); },
          started.cancel.get_token());
    } catch (const http_error&) {
      end(id, std::current_exception());
    }
  }

  void end(transfer_id id, const std::exception_ptr& error) {
    flows_.erase(id);
    news_[id].ended = true;
    try {
      if (error)
        std::rethrow_exception(error);
    } catch (const std::exception& thrown) {
      news_[id].failure = thrown.what();
    }
  }

  std::function<void(pump_news)> listener_;
  std::map<transfer_id, flow> flows_;
  pump_news news_;
  http_client client_;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  /// The orders not yet taken, which are all that the threads share.
  std::vector<pump_orders> inbox_;
  /// The thread comes last, so that it is joined before the rest goes.
  std::jthread thread_;
};

http_pump::http_pump(std::function<void(pump_news)> listener)
    : worker_(std::make_unique<worker>(std::move(listener))) {}

http_pump::~http_pump() = default;

void http_pump::post(pump_orders orders) {
  worker_->post(std::move(orders));
}

} // namespace troupe::net
