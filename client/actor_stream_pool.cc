#include "client/actor_stream_pool.h"

#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane::client {

ActorStreamPool::ActorStream::~ActorStream() {
  if (feeder != nullptr)
    feeder->Close(
        PackError({ErrorCode::kGraphClosed, "the client that made the call has closed."}));
}

absl::StatusOr<std::shared_ptr<ActorStreamPool::ActorStream>> ActorStreamPool::Connect(
    const DaemonStub& rpc, const Target& actor) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(actor.name, actor.instance);
  if (const auto found = streams_.find(key);
      found != streams_.end() && !found->second->feeder->Broken())
    return found->second;
  auto stream = std::make_shared<ActorStream>();
  ASSIGN_OR_RETURN(stream->feeder, FeedActor(rpc, actor));
  return streams_[key] = stream;
}

void ActorStreamPool::Release(std::shared_ptr<ActorStream> stream) {
  const std::scoped_lock lock(mutex_);
  stream.reset();
  std::erase_if(streams_, [](const auto& entry) {
    return entry.second.use_count() == 1 && entry.second->feeder->Drain({}, kAtOnce);
  });
}

}  // namespace daglane::client
