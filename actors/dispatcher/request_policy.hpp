#pragma once

#include "messages/leases.hpp"
#include "messages/replies.hpp"

#include <map>
#include <utility>

namespace troupe {

/// Instances that may fail under one request, so that a request which crashes them is stopped.
inline constexpr std::uint32_t max_retries = 3;

/// An instance failed under a request.
struct failover {
  std::string label;
  std::string reason;
};

/// What the events so far require a dispatcher to send.
struct dispatch_decisions {
  lease_changes leases;
  std::map<address, orders> mail;
  std::vector<failover> failovers;
};

/// One service's requests, from arrival to answer. A subclass serves one kind of service.
class request_policy {
public:
  // Leases differ from a predecessor's too, since a balancer may still grant those.
  explicit request_policy(address self) : self_(self), last_lease_(lease_id{self.id} << 40) {}
  request_policy(const request_policy&) = delete;
  request_policy& operator=(const request_policy&) = delete;
  virtual ~request_policy() = default;

  /// A request of another kind was meant for an earlier service of this name, and is refused.
  virtual void generate(submit_request submission, instant now);
  virtual void relay(submit_relay submission, instant now);
  virtual void batch(submit_batch submission, instant now);
  /// Its reader has caught up.
  virtual void resume(request_id, instant) {}
  virtual void cancel(request_id id) = 0;

  virtual void start(const lease_grant& grant, instant now) = 0;
  virtual void receive(step_report report, instant now) = 0;
  /// Tries elsewhere the work of the instances that `lost` covers. If it `bounced`, they never had
  /// it, which does not count against it.
  virtual void lose_instances(address lost, bool bounced, instant now) = 0;
  /// Gives up every attempt, since packets may have been lost.
  virtual void lose_link(instant now) = 0;
  /// Asks again for the leases that a balancer which died had not granted.
  virtual void lose_balancer() = 0;
  void set_capacity(service_capacity capacity) { capacity_ = std::move(capacity); }

  /// This node's devices can serve it no more, and there are no others: fails every request, now
  /// and from now on.
  virtual void close(const std::string&) {}
  virtual void expire(instant now) = 0;
  /// `expire` need not be called before this.
  [[nodiscard]] virtual std::optional<instant> next_deadline() const = 0;
  [[nodiscard]] virtual bool idle() const = 0;

  /// Starts the work that the events so far allow.
  virtual void proceed(instant) {}
  dispatch_decisions take_decisions() { return std::exchange(decisions_, {}); }

protected:
  orders& orders_for(address instance) {
    return decisions_.mail.try_emplace(instance, orders{self_, instance}).first->second;
  }

  address self_;
  lease_id last_lease_;
  service_capacity capacity_;
  dispatch_decisions decisions_;
};

} // namespace troupe
