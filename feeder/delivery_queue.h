// The outputs and items that a backend has ready for its feeder, which takes them in that order.
#pragma once

#include <atomic>
#include <deque>

#include "feeder/backend.h"

namespace daglane::client {

// Only `empty` and HasNext may race with the other methods.
class DeliveryQueue {
 public:
  bool empty() const { return next_output_ == kNone; }
  size_t size() const { return deliveries_.size(); }
  // Whether the first is for that output.
  bool HasNext(size_t output) const { return next_output_ == output; }

  void Add(size_t output, ResultTag tag, Value value) {
    deliveries_.emplace_back(output, tag, std::move(value));
    next_output_ = deliveries_.front().output;
  }

  // Requires that it is not empty.
  Value Take(ResultTag& tag) {
    Delivery first = std::move(deliveries_.front());
    deliveries_.pop_front();
    next_output_.store(deliveries_.empty() ? kNone : deliveries_.front().output,
                       std::memory_order_release);
    tag = first.tag;
    return std::move(first.value);
  }

 private:
  static constexpr size_t kNone = ~size_t{0};

  struct Delivery {
    size_t output;
    ResultTag tag;
    Value value;
  };

  std::deque<Delivery> deliveries_;
  std::atomic<size_t> next_output_ = kNone;
};

}  // namespace daglane::client
