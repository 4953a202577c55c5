// Sends files, and the requests that name them, to another daemon from the control loop.
#pragma once

#include <memory>
#include <optional>

#include "client/rpc/async_call.h"
#include "client/rpc/file_upload.h"
#include "core/async/thread_pool.h"

namespace daglane::daemon {

// The peer keeps its copies as long as this object exists, or as what is started with them runs.
class PeerUpload {
 public:
  // `definitions` owns the actors and constants that are added. The pool may still be reading those
  // after Send has been cancelled.
  explicit PeerUpload(std::shared_ptr<const void> definitions)
      : state_(std::make_shared<State>(std::move(definitions))) {}

  template <class Definition>
  void Add(Definition& definition) {
    state_->upload.Add(definition);
  }

  // As FileUpload::Send.
  Async<absl::StatusOr<std::string>> Send(const client::Connection& peer, const ThreadPool& pool);

 private:
  struct State {
    std::shared_ptr<const void> definitions;
    client::FileUpload upload;
  };

  const std::shared_ptr<State> state_;
  std::optional<rpc::AsyncCall<v1::SendFilesRequest, v1::SendFilesResponse>> call_;
};

// Asks a peer to start a graph or an actor. The request may be large, so the pool writes it.
template <class Request, class Response>
Async<absl::StatusOr<Response>> StartOnPeer(const client::Connection& peer,
                                            rpc::Method<Request, Response> method,
                                            std::shared_ptr<Request> request,
                                            const ThreadPool& pool) {
  rpc::AsyncCall call(peer, method, rpc::TimeLimit(rpc::kStartLimit));
  pool.loop().Post([request, writer = call.writer()] {
    writer->Write(*request);
    writer->WritesDone();
  });
  co_return co_await call.Result();
}

}  // namespace daglane::daemon
