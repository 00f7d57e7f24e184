#pragma once

#include "actors/dispatcher/admission.hpp"
#include "actors/dispatcher/attempt_tracker.hpp"

namespace troupe {

/// One service's requests, from arrival to answer. This part admits them, keeps their deadlines and
/// tracks their attempts. A subclass knows the work of one kind of service.
class request_policy {
public:
  request_policy(address self, const admission_settings& settings)
      : admission_(settings), attempts_(self) {}
  request_policy(const request_policy&) = delete;
  request_policy& operator=(const request_policy&) = delete;
  virtual ~request_policy() = default;

  /// A subclass takes one kind of submission. Any other was meant for an earlier service of this
  /// name, and is refused.
  virtual void generate(submit_request&& submission, instant now);
  virtual void relay(submit_relay&& submission, instant now);
  virtual void batch(submit_batch&& submission, instant now);

  /// The request's reader has caught up.
  virtual void resume(request_id, instant) {}
  void cancel(request_id id);

  void set_capacity(service_capacity capacity) { capacity_ = std::move(capacity); }
  void start(const lease_grant& grant, instant now);
  virtual void receive(step_report report, instant now) = 0;

  /// Tries elsewhere the work of the instances that `lost` covers; see `attempt_tracker`.
  void lose_instances(address lost, bool bounced, instant now) {
    retry_all(attempts_.lost_with(lost, bounced), now);
  }
  void lose_link(instant now) { retry_all(attempts_.lost_with_link(), now); }
  void lose_balancer() { attempts_.ask_again(); }

  /// Fails every request, now and from now on.
  void close(const request_failure& failure);

  virtual void expire(instant now);
  /// `expire` need not be called before this.
  [[nodiscard]] virtual std::optional<instant> next_deadline() const {
    return admission_.next_deadline();
  }
  [[nodiscard]] bool idle() const { return admission_.empty(); }

  /// Starts the work that the events so far allow.
  virtual void proceed(instant) {}
  dispatch_decisions take_decisions() { return attempts_.take_decisions(); }

protected:
  /// Sends an attempt's work to the instances that it has been granted.
  virtual void send(const lease_grant& grant, instant now) = 0;
  /// Ends an attempt as lost, and begins another or gives its work up.
  virtual void retry(const attempt_loss& loss, instant now) = 0;
  /// Answers a request whose time is up, and removes it.
  virtual void time_out(admission::expiry late, instant now) = 0;
  /// Tells a request's client of the failure, and removes it.
  virtual void fail(request_id id, const request_failure& failure) = 0;
  /// Forgets a request, here and in `admission_`.
  virtual void remove(request_id id) = 0;

  /// Admits a request that is to wait for its first token, or else tells `sink` why not.
  [[nodiscard]] bool admit(request_id id, request_sink& sink, instant now);

  admission admission_;
  attempt_tracker attempts_;
  service_capacity capacity_;
  std::optional<request_failure> closed_;

private:
  void retry_all(const std::vector<attempt_loss>& losses, instant now);
};

} // namespace troupe
