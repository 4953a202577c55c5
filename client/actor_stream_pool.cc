#include "client/actor_stream_pool.h"

#include "client/rpc/grpc_feeders.h"
#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane::client {

Switchboard::Line::~Line() {
  if (feeder != nullptr)
    feeder->Close(
        PackError({ErrorCode::kGraphClosed, "the client that made the call has closed."}));
}

absl::StatusOr<std::shared_ptr<Switchboard::Line>> Switchboard::Connect(const Rpc& rpc,
                                                                        const Target& actor) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(actor.name, actor.instance);
  if (const auto found = lines_.find(key);
      found != lines_.end() && !found->second->feeder->Broken())
    return found->second;
  auto line = std::make_shared<Line>();
  ASSIGN_OR_RETURN(line->feeder, FeedActor(rpc, actor));
  return lines_[key] = line;
}

void Switchboard::Release(std::shared_ptr<Line> line) {
  const std::scoped_lock lock(mutex_);
  line.reset();
  std::erase_if(lines_, [](const auto& entry) {
    return entry.second.use_count() == 1 && entry.second->feeder->Drain({}, kAtOnce);
  });
}

}  // namespace daglane::client
