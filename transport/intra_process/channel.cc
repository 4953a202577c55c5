#include "transport/intra_process/channel.h"

#include <algorithm>
#include <bit>
#include <new>

#include "core/value/wire_codec.h"

namespace daglane {
namespace {

// What one reader has yet to read.
class Queue {
 public:
  explicit Queue(size_t depth) : ring_(std::bit_ceil(depth)) {}

  bool empty() const { return pushed_ == popped_; }
  bool full() const { return pushed_ - popped_ == ring_.size(); }
  void Push(Value value) { ring_[pushed_++ & (ring_.size() - 1)] = std::move(value); }
  Value Pop() { return std::move(ring_[popped_++ & (ring_.size() - 1)]); }

 private:
  std::vector<Value> ring_;
  size_t pushed_ = 0;
  size_t popped_ = 0;
};

class Writer final : public ChannelWriter {
 public:
  explicit Writer(std::vector<std::shared_ptr<Queue>> queues) : queues_(std::move(queues)) {}

  bool Writable() override { return std::ranges::none_of(queues_, &Queue::full); }

  absl::Status Write(Value value) override try {
    value = Settle(std::move(value));
    for (size_t i = 1; i < queues_.size(); ++i) queues_[i]->Push(value);
    queues_[0]->Push(std::move(value));
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is no memory for a copy of the value");
  }

  // Any tensor passes without a copy.
  Value Borrow(DType /*dtype*/, Dims /*shape*/) override { return {}; }

 private:
  std::vector<std::shared_ptr<Queue>> queues_;
};

class Reader final : public ChannelReader {
 public:
  explicit Reader(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

  bool Readable() const override { return !queue_->empty(); }
  Value Read() override { return queue_->Pop(); }

 private:
  std::shared_ptr<Queue> queue_;
};

}  // namespace

IntraProcessChannel MakeIntraProcessChannel(size_t num_readers, size_t depth) {
  IntraProcessChannel channel;
  std::vector<std::shared_ptr<Queue>> queues;
  for (size_t i = 0; i < num_readers; ++i) {
    queues.push_back(std::make_shared<Queue>(depth));
    channel.readers.push_back(std::make_unique<Reader>(queues.back()));
  }
  channel.writer = std::make_unique<Writer>(std::move(queues));
  return channel;
}

}  // namespace daglane
