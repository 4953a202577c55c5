#include "client/rpc/client_call.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub_callback.h>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/rpc/heartbeat.h"
#include "client/rpc/write_queue.h"

namespace daglane::rpc {
namespace {

using grpc::ByteBuffer;

// gRPC never runs a reaction inside the call that starts its operation, so operations are started
// with the mutex held.
class Reactor final : public ClientCall, private grpc::ClientBidiReactor<ByteBuffer, ByteBuffer> {
 public:
  Reactor(client::Connection connection, Lane lane, Handlers handlers)
      : connection_(std::move(connection)), lane_(lane), handlers_(std::move(handlers)) {}

  void Begin(std::shared_ptr<Reactor> self, const char* path, TimeLimit limit) {
    self_ = std::move(self);
    connection_.Prepare(context_);
    if (limit) context_.set_deadline(std::chrono::system_clock::now() + *limit);
    grpc::GenericStubCallback(connection_.channel(lane_))
        .PrepareBidiStreamingCall(&context_, path, {}, this);
    // The hold lets other threads start writes until the last read has failed.
    AddHold();
    StartRead(&received_);
    if (is_watched()) connection_.heartbeat()->Add(connection_, self_);
    StartCall();
  }

  void Write(const Message& request, Callback on_written) override {
    QueuedWrite write{.on_written = std::move(on_written)};
    if (const grpc::Status serialized = Serialize(request, write.bytes); !serialized.ok())
      Fail(serialized);
    if (const absl::MutexLock lock(mutex_); !is_over_ && !writes_are_done_) {
      writes_.push_back(std::move(write));
      if (writes_.size() == 1) StartWrite(&writes_.front().bytes);
      return;
    }
    if (write.on_written != nullptr) write.on_written();
  }

  void WritesDone() override {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(writes_are_done_, true) && !is_over_ && writes_.empty()) StartWritesDone();
  }

  void Cancel() override { context_.TryCancel(); }

  void Fail(const absl::Status& cause) override {
    const absl::MutexLock lock(mutex_);
    fault_.Update(cause);
    is_over_ = true;
    context_.TryCancel();
  }

 private:
  bool is_watched() const { return lane_ == Lane::kMain && connection_.heartbeat() != nullptr; }

  void OnWriteDone(bool ok) override {
    absl::ReleasableMutexLock lock(mutex_);
    is_over_ |= !ok;
    WriteQueue finished = TakeFinished(writes_, is_over_);
    if (!writes_.empty()) {
      StartWrite(&writes_.front().bytes);
    } else if (writes_are_done_ && !is_over_) {
      StartWritesDone();
    }
    lock.Release();
    NotifyWritten(std::move(finished));
  }

  void OnReadDone(bool ok) override {
    if (ok) {
      const grpc::Status parsed = Parse(received_, *handlers_.response);
      if (parsed.ok()) {
        handlers_.on_response(*handlers_.response);
        return StartRead(&received_);
      }
      Fail(parsed);
    }
    const absl::MutexLock lock(mutex_);
    is_over_ = true;
    RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    const std::shared_ptr<Reactor> self = std::move(self_);
    absl::ReleasableMutexLock lock(mutex_);
    const absl::Status result = fault_.ok() ? connection_.Convert(status, context_) : fault_;
    lock.Release();
    if (is_watched()) connection_.heartbeat()->Remove(this);
    if (lane_ == Lane::kPings && status.error_code() == grpc::UNAVAILABLE)
      connection_.RenewMainChannel();
    std::exchange(handlers_, {}).on_end(result);
  }

  void Fail(const grpc::Status& cause) {
    Fail(absl::Status(static_cast<absl::StatusCode>(cause.error_code()), cause.error_message()));
  }

  const client::Connection connection_;
  const Lane lane_;
  grpc::ClientContext context_;
  // Only the reactions use these three.
  Handlers handlers_;
  ByteBuffer received_;
  std::shared_ptr<Reactor> self_;

  absl::Mutex mutex_;
  WriteQueue writes_ ABSL_GUARDED_BY(mutex_);
  bool writes_are_done_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_over_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<ClientCall> ClientCall::Start(const client::Connection& connection,
                                              const char* path, Lane lane, TimeLimit limit,
                                              Handlers handlers) {
  auto call = std::make_shared<Reactor>(connection, lane, std::move(handlers));
  call->Begin(call, path, limit);
  return call;
}

}  // namespace daglane::rpc
