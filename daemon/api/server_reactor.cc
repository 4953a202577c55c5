#include "daemon/api/server_reactor.h"

#include <grpc/event_engine/event_engine.h>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/rpc/write_queue.h"
#include "core/base/text.h"
#include "daemon/base/memory_trimmer.h"

namespace daglane::daemon {
namespace {

// A status travels as metadata, which peers cap near 8 KB, and escaping can triple its size.
constexpr size_t kLongestMessage = 2000;

std::optional<std::string_view> MetadataOf(const grpc::CallbackServerContext& context,
                                           const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return std::nullopt;
  return std::string_view(found->second.data(), found->second.size());
}

// gRPC never runs a reaction inside the call that starts its operation, so operations are started
// with the mutex held.
class Reactor final : public ServerCall, public RawReactor {
 public:
  Reactor(grpc::CallbackServerContext& context, Reach reach)
      : context_(context),
        reach_(reach),
        caller_(MetadataOf(context, client::kCallerKey).value_or("")) {}

  // It lives at least until gRPC has done with it.
  static std::shared_ptr<Reactor> Create(grpc::CallbackServerContext& context, Reach reach) {
    auto reactor = std::make_shared<Reactor>(context, reach);
    return reactor->self_ = reactor;
  }

  Reach reach() const override { return reach_; }
  const std::string& caller() const override { return caller_; }

  void Write(const Message& response, Callback on_written) override {
    Enqueue(response, std::move(on_written), /*is_last=*/false);
  }

  bool is_finishing() override {
    const absl::MutexLock lock(mutex_);
    return status_.has_value();
  }

  void FinishWith(const Message& last_response) override {
    Enqueue(last_response, nullptr, /*is_last=*/true);
  }

  void Finish(const absl::Status& status) override {
    const absl::MutexLock lock(mutex_);
    if (status_) return;
    const std::string_view message = status.message();
    status_.emplace(static_cast<grpc::StatusCode>(status.code()),
                    ToUtf8(message.substr(0, kLongestMessage)) +
                        (message.size() > kLongestMessage ? "..." : ""));
    if (!status.ok()) context_.AddTrailingMetadata(client::kAnsweredKey, "1");
    if (writes_.empty()) SendNext();
  }

  void Cancel() override {
    const absl::MutexLock lock(mutex_);
    if (!has_finished_) context_.TryCancel();
  }

  void WhenOver(Callback on_over) override {
    const absl::MutexLock lock(mutex_);
    on_over_ = std::move(on_over);
  }

 private:
  void Read(Message& into, absl::AnyInvocable<void(bool)> on_read) override {
    if (const absl::MutexLock lock(mutex_); !status_) {
      reading_ = {&into, std::move(on_read)};
      return StartRead(&received_);
    }
    on_read(false);
  }

  void Enqueue(const Message& response, Callback on_written, bool is_last) {
    rpc::QueuedWrite write{.on_written = std::move(on_written)};
    if (const grpc::Status serialized = rpc::Serialize(response, write.bytes); !serialized.ok())
      Finish(absl::ResourceExhaustedError(serialized.error_message()));
    if (const absl::MutexLock lock(mutex_); !status_) {
      writes_.push_back(std::move(write));
      if (is_last) status_ = grpc::Status::OK;
      if (writes_.size() == 1) SendNext();
      return;
    }
    if (write.on_written != nullptr) write.on_written();
  }

  // Requires that no write is under way. The last response shares its packet with the status.
  void SendNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool is_last = status_ && status_->ok() && writes_.size() == 1;
    if (is_last) {
      has_finished_ = true;
      StartWriteAndFinish(&writes_.front().bytes, {}, *status_);
    } else if (!writes_.empty()) {
      StartWrite(&writes_.front().bytes);
    } else if (status_) {
      has_finished_ = true;
      RawReactor::Finish(*status_);
    }
  }

  void OnWriteDone(bool ok) override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!ok && !status_) status_ = grpc::Status::CANCELLED;
    rpc::WriteQueue finished = rpc::TakeFinished(writes_, !ok);
    SendNext();
    lock.Release();
    RunHandler([&] { rpc::NotifyWritten(std::move(finished)); });
    ScheduleMemoryTrim();
  }

  void OnReadDone(bool ok) override {
    absl::ReleasableMutexLock lock(mutex_);
    Reading reading = std::move(reading_);
    lock.Release();
    RunHandler([&] {
      if (ok && !rpc::Parse(received_, *reading.into).ok()) {
        ok = false;
        Finish(BadArgument("the request is not a message of this method's type."));
      }
      reading.on_read(ok);
    });
  }

  // gRPC frees a call only once it has been finished, even if it was cancelled.
  void OnCancel() override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!status_) {
      status_ = grpc::Status::CANCELLED;
      if (writes_.empty()) SendNext();
    }
    Callback on_over = std::exchange(on_over_, nullptr);
    lock.Release();
    if (on_over != nullptr) on_over();
  }

  void OnDone() override {
    const std::shared_ptr<Reactor> self = std::move(self_);
    absl::ReleasableMutexLock lock(mutex_);
    rpc::WriteQueue last = std::exchange(writes_, {});
    Callback on_over = std::exchange(on_over_, nullptr);
    lock.Release();
    rpc::NotifyWritten(std::move(last));
    if (on_over != nullptr) on_over();
    ScheduleMemoryTrim();
  }

  // Running out of memory fails this call alone.
  void RunHandler(absl::FunctionRef<void()> body) {
    try {
      body();
    } catch (const std::exception& error) {
      Finish(absl::ResourceExhaustedError(
          absl::StrCat("the daemon could not serve this: ", error.what())));
    }
  }

  struct Reading {
    Message* into = nullptr;
    absl::AnyInvocable<void(bool)> on_read;
  };

  // It is gone some time after the call has finished.
  grpc::CallbackServerContext& context_;
  const Reach reach_;
  const std::string caller_;
  std::shared_ptr<Reactor> self_;
  grpc::ByteBuffer received_;

  absl::Mutex mutex_;
  Reading reading_ ABSL_GUARDED_BY(mutex_);
  rpc::WriteQueue writes_ ABSL_GUARDED_BY(mutex_);
  // The status with which the call is to finish once the writes are done.
  std::optional<grpc::Status> status_ ABSL_GUARDED_BY(mutex_);
  bool has_finished_ ABSL_GUARDED_BY(mutex_) = false;
  Callback on_over_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

RawReactor* StartCall(grpc::CallbackServerContext& context, const RpcHandler& handler,
                      std::string_view node, const ServerAuth& auth) {
  const std::optional<std::string_view> peer = MetadataOf(context, client::kPeerKey);
  const std::string_view version = peer.value_or(kPeerProtocol);
  const std::shared_ptr<Reactor> call =
      Reactor::Create(context, peer ? Reach::kThisNode : Reach::kCluster);
  const bool is_owner = auth.execute_token.empty() ||
                        Presents(MetadataOf(context, client::kTokenKey).value_or(""), auth.token);
  const RpcHandler::Handle& handle = is_owner ? handler.handle : handler.handle_for_executor;
  if (handle == nullptr) {
    call->Finish(absl::PermissionDeniedError(kExecuteOnly));
  } else if (version == kPeerProtocol) {
    handle(call);
  } else {
    call->Finish(absl::UnavailableError(
        absl::StrCat("node ", Quote(node), " runs Daglane ", kVersion, ", which speaks version ",
                     kPeerProtocol, " of the protocol between daemons, not version ",
                     Printable(version), ". Run one release on every node.")));
  }
  return call.get();
}

void RunOnRpcThread(Callback work) {
  grpc_event_engine::experimental::GetDefaultEventEngine()->Run(std::move(work));
}

}  // namespace daglane::daemon
