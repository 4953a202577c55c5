// Moving a value's tensors between an actor's GPU and host memory, at the ends of its channels.
#pragma once

#include <memory>
#include <string>

#include "daglane/v1/graph.pb.h"
#include "transport/gpu.h"

namespace daglane {

using TargetDevice = v1::TransportHint::Device;

// A copy, with the same Python type, of a tensor that is in either place. One for the host lies in
// a slot of `lender`, if that has one to lend.
absl::StatusOr<Value> CopyToGpu(Gpu& gpu, const Tensor& tensor);
absl::StatusOr<Value> CopyToHost(Gpu& gpu, const Tensor& tensor, ChannelWriter* lender = nullptr);

// `value` in host memory, with a mark on the tensors that were on the GPU.
absl::StatusOr<Value> LeaveGpu(Gpu& gpu, Value value, ChannelWriter* lender = nullptr);

// `value` with its tensors where its reader is to get them.
absl::StatusOr<Value> MoveTo(Gpu& gpu, Value value, TargetDevice device);

// Does for views of GPU memory what Settle does for the rest.
absl::StatusOr<Value> SettleOnGpu(Gpu& gpu, Value value);

// These apply the above to whatever a channel carries.
std::unique_ptr<ChannelWriter> LeavingGpu(Gpu& gpu, std::unique_ptr<ChannelWriter> writer);
std::unique_ptr<ChannelWriter> SettlingOnGpu(Gpu& gpu, std::unique_ptr<ChannelWriter> writer);
std::unique_ptr<ChannelReader> MovingTo(Gpu& gpu, std::unique_ptr<ChannelReader> reader,
                                        TargetDevice device, std::string description);

}  // namespace daglane
