// The messages that wait to go out on one side of a gRPC call, which takes one at a time.
#pragma once

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/byte_buffer.h>

#include <deque>

#include "core/async/event_loop.h"

namespace daglane::rpc {

using Message = google::protobuf::MessageLite;

struct QueuedWrite {
  grpc::ByteBuffer bytes;
  // May be null.
  Callback on_written;
};

// The first is the one that gRPC is writing.
using WriteQueue = std::deque<QueuedWrite>;

// Call it with no lock held.
inline void NotifyWritten(WriteQueue finished) {
  for (QueuedWrite& write : finished) {
    if (write.on_written != nullptr) write.on_written();
  }
}

// Removes the write that has finished, or if the call is over, all of them.
inline WriteQueue TakeFinished(WriteQueue& queue, bool call_is_over) {
  if (call_is_over) return std::exchange(queue, {});
  WriteQueue finished;
  finished.push_back(std::move(queue.front()));
  queue.pop_front();
  return finished;
}

inline grpc::Status Serialize(const Message& message, grpc::ByteBuffer& bytes) {
  if (!std::in_range<int>(message.ByteSizeLong()))
    return {grpc::RESOURCE_EXHAUSTED, "a gRPC message cannot exceed 2 GiB."};
  bool owns_buffer = false;
  return grpc::SerializationTraits<Message>::Serialize(message, &bytes, &owns_buffer);
}

inline grpc::Status Parse(grpc::ByteBuffer& bytes, Message& message) {
  return grpc::SerializationTraits<Message>::Deserialize(&bytes, &message);
}

}  // namespace daglane::rpc
