#pragma once

#include "messages/leases.hpp"
#include "messages/replies.hpp"

#include <map>
#include <utility>

namespace troupe {

/// The number of failed attempts after which work is still tried again. A request that crashes
/// whatever runs it must be stopped.
inline constexpr std::uint32_t max_retries = 3;

/// Says that an instance failed under the request with that label.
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

/// Why an attempt has ended with its work undone.
struct attempt_loss {
  lease_id lease = 0;
  std::string reason;
  /// The instance that has dropped the work or is gone, and so needs no cancellation.
  address culprit;
  /// Whether that instance is at fault, and is to be banned.
  bool bans = false;
  /// Whether the work may have been the cause, which costs it a retry.
  bool costs_retry = false;
  /// The instance that lost touch with the culprit, if that is how the work was lost.
  address witness;

  /// The loss of work that `culprit` has given back.
  static attempt_loss of(lease_id lease, requeue how, std::string reason, address culprit) {
    return {lease, std::move(reason), culprit, how == requeue::failed, how == requeue::failed};
  }
};

/// A dispatcher's attempts, each of which is one try at some work on one lease. It knows which
/// instances hold each, and so what a loss takes away and whom to tell of an end.
class attempt_tracker {
public:
  // Leases differ from a predecessor's too, since a balancer may still grant those.
  explicit attempt_tracker(address self) : self_(self), last_lease_(lease_id{self.id} << 40) {}

  /// Asks the balancer for a lease, and returns its id.
  lease_id begin(lease_request request);
  /// Asks again for the leases that a balancer which died had not granted.
  void ask_again();

  /// Returns whether to start the work, which it must not if the attempt has ended or has begun.
  [[nodiscard]] bool accept(const lease_grant& grant);
  void note_first_token(lease_id lease) { decisions_.leases.first_tokens.push_back(lease); }
  /// The decode instance has taken the work over.
  void note_takeover(lease_id lease);
  /// The instances have ended their part, and need no cancellation.
  void note_done(lease_id lease) { attempts_.at(lease) = {.granted = true}; }

  /// Ends the attempt, unless it has ended, and cancels it on its instances.
  void end(lease_end ending);
  /// Ends the attempt as a loss to the requests with these `labels`, and adds to the `failures` of
  /// its work. Returns what to tell them if it is not to be tried again.
  std::optional<request_failure> lose(const attempt_loss& loss, std::span<const std::string> labels,
                                      std::uint32_t& failures);

  /// Bans an instance whose attempt has ended, for having failed the request with that label.
  void blame(const ban& fault, const std::string& label) {
    decisions_.leases.bans.push_back(fault);
    decisions_.failovers.push_back({label, fault.reason});
  }

  /// The attempts that needed an instance which `lost` covers, oldest first. Work that `bounced`
  /// never reached it.
  [[nodiscard]] std::vector<attempt_loss> lost_with(address lost, bool bounced) const;
  /// Every attempt that has begun, since a link that crashes may lose any packet.
  [[nodiscard]] std::vector<attempt_loss> lost_with_link() const;

  [[nodiscard]] bool contains(lease_id lease) const { return attempts_.contains(lease); }
  /// The instance that takes an attempt's orders; unset unless one is at work on it.
  [[nodiscard]] address instance_of(lease_id lease) const;
  [[nodiscard]] address decode_instance_of(lease_id lease) const {
    return attempts_.at(lease).decode_instance;
  }

  orders& orders_for(address instance) {
    return decisions_.mail.try_emplace(instance, orders{self_, instance}).first->second;
  }
  dispatch_decisions take_decisions() { return std::exchange(decisions_, {}); }

private:
  struct attempt {
    lease_request request;
    bool granted = false;
    /// The first stage passes a cancellation on to the others.
    route stages;
    /// The instance that is yet to take the work over, if there is one.
    address decode_instance;
  };

  address self_;
  lease_id last_lease_;
  std::map<lease_id, attempt> attempts_;
  dispatch_decisions decisions_;
};

} // namespace troupe
