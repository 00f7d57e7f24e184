#pragma once

#include "messages/replies.hpp"

#include <functional>
#include <list>
#include <span>
#include <unordered_map>

namespace troupe {

/// An amount of a batch service's work.
struct item_count {
  std::uint64_t items = 0;
  std::uint64_t cost = 0;
  std::uint64_t bytes = 0;

  static item_count of(std::span<const batch_item> counted);
  item_count& operator+=(const item_count& other);
  item_count& operator-=(const item_count& other);
  /// How many batches it fills, as a fraction.
  [[nodiscard]] double batches(const batch_terms& terms) const;
};

/// Consecutive items of one request.
struct item_run {
  request_id request = 0;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// The items that wait for a batch. Requests that fit one batch go oldest first, and larger ones
/// take turns. While both sorts wait, each gets half of every batch.
class item_queue {
public:
  /// Queues a request. `items` must stay in place until all are taken, or the request is removed.
  void push(request_id id, std::span<const batch_item> items, const batch_terms& terms);
  /// Takes out the request's items, if it has any here.
  void remove(request_id id);

  /// Takes the next batch. `is_wanted` may turn a request down when its turn comes, which removes
  /// it. An item that is past the limits by itself goes alone.
  std::vector<item_run> take_batch(const batch_terms& terms,
                                   const std::function<bool(request_id)>& is_wanted);

  [[nodiscard]] std::size_t requests() const { return by_request_.size(); }
  [[nodiscard]] item_count total() const;
  /// The batches' worth, and the cost, that would be taken before a newcomer's last item.
  [[nodiscard]] std::pair<double, double> ahead_of(const item_count& newcomer,
                                                   const batch_terms& terms) const;

private:
  struct waiter {
    request_id id;
    std::span<const batch_item> items;
    std::size_t taken = 0;
    bool large = false;
  };

  struct lane {
    std::list<waiter> waiters;
    item_count left;
  };

  struct filling {
    std::vector<item_run> runs;
    item_count size;
  };

  void fill(lane& from, filling& batch, double share, const batch_terms& terms,
            const std::function<bool(request_id)>& is_wanted);

  lane small_;
  lane large_;
  std::unordered_map<request_id, std::list<waiter>::iterator> by_request_;
  bool large_first_ = false;
};

} // namespace troupe
