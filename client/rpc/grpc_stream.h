// A Stream on a call of any service.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <mutex>

#include "client/rpc/daemon_stub.h"

namespace daglane::client {

template <class Request, class Response>
class GrpcStream final : public Stream<Request, Response> {
 public:
  // `open(&context)` starts the call.
  template <class Open>
  GrpcStream(Connection connection, const Open& open) : connection_(std::move(connection)) {
    connection_.Prepare(context_);
    stream_ = open(&context_);
  }

  ~GrpcStream() override {
    if (finished_) return;
    context_.TryCancel();
    stream_->Finish();
  }

  bool Write(const Request& request) override {
    const std::scoped_lock lock(write_mutex_);
    return !finished_ && stream_->Write(request);
  }

  bool Read(Response* response) override { return stream_->Read(response); }

  void End() override {
    const std::scoped_lock lock(write_mutex_);
    if (!finished_) stream_->WritesDone();
  }

  void Cancel() override { context_.TryCancel(); }

  absl::Status Finish() override {
    const std::scoped_lock lock(write_mutex_);
    finished_ = true;
    const grpc::Status status = stream_->Finish();
    return status.ok() || status.error_code() == grpc::CANCELLED
               ? connection_.Gone("it ended the stream")
               : connection_.Convert(status, context_);
  }

 private:
  const Connection connection_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream_;
  // gRPC forbids finishing during a write.
  std::mutex write_mutex_;
  bool finished_ = false;
};

}  // namespace daglane::client
