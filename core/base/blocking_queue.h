// Hands items from any threads to one that waits for them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

namespace daglane {

template <class T>
class BlockingQueue {
 public:
  // Once it is closed, this drops the item.
  void Push(T item) {
    const std::scoped_lock lock(mutex_);
    if (!closed_) items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // Nothing once it is closed and empty.
  std::optional<T> Pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !items_.empty(); });
    if (items_.empty()) return std::nullopt;
    std::optional<T> item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  bool closed_ = false;
};

}  // namespace daglane
