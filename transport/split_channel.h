// A channel whose tensors travel apart from the rest of their value.
//
// The rest goes first, over a channel in host memory, with a description in the place of each such
// tensor. So the reader knows what to expect, shapes may vary, and an error or a value without such
// tensors costs the other path nothing. A backend supplies only that path.
//
// A value is readable only once its tensors have arrived whole. So no task ever starts on a tensor
// whose writer may yet die, and whatever an actor has computed or kept stays right however its
// graph ends.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/value/memory_location.h"
#include "transport/channel.h"
#include "transport/ipc/control_socket.h"

namespace daglane {

// What a backend needs to open one end.
struct Route {
  int depth = 1;
  size_t slot_bytes = 0;
  // To the other end. There is none for NCCL.
  ControlSocket link;
  // The other end's rank, in a communicator.
  int peer_rank = 0;
};

class TensorPathEnd {
 public:
  virtual ~TensorPathEnd() = default;

  // Call once, before any other use, and after the other end has been opened.
  virtual absl::Status Connect() { return absl::OkStatus(); }
};

class TensorSender : public TensorPathEnd {
 public:
  // Tells the reader that the tensors are coming, with a note for its TensorReceiver.
  using Announce = absl::FunctionRef<absl::Status(int64_t note)>;

  virtual bool Carries(const Value& tensor) const { return IsOnGpu(tensor); }

  // As for a ChannelWriter, except that it may become writable with no ring.
  virtual bool Writable() { return true; }
  virtual Value BorrowOnGpu(DType /*dtype*/, Dims /*shape*/) { return {}; }

  // Sends one value's tensors. It may fail only if `announce` was not called, or failed.
  virtual absl::Status Send(std::span<const Tensor> tensors, Announce announce) = 0;
};

struct TensorDescription {
  DType dtype;
  Dims shape;
  size_t bytes;
  bool on_gpu;
};

// It receives one value's tensors at a time. The descriptions stay valid from Begin to Finish.
class TensorReceiver : public TensorPathEnd {
 public:
  // If this fails, the other two calls are left out.
  virtual absl::Status Begin(int64_t note, std::span<const TensorDescription> descriptions) = 0;

  // It never comes true for tensors that their writer did not finish.
  virtual bool Arrived() const = 0;

  // Requires Arrived(). Appends a tensor for each description.
  virtual absl::Status Finish(std::span<const TensorDescription> descriptions,
                              std::vector<Tensor>& tensors) = 0;
};

std::unique_ptr<ChannelWriter> MakeSplitWriter(std::unique_ptr<ChannelWriter> host,
                                               std::unique_ptr<TensorSender> sender);

// `description` says what arrives and where, for errors.
std::unique_ptr<ChannelReader> MakeSplitReader(std::unique_ptr<ChannelReader> host,
                                               std::unique_ptr<TensorReceiver> receiver,
                                               std::string description);

// What a reader gets in place of a value that it cannot receive.
Value ReceiveFailure(std::string_view description, const absl::Status& cause);

}  // namespace daglane
