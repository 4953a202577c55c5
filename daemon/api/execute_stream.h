// Serves one ExecuteStream.
#pragma once

#include <functional>

#include "daemon/api/request_router.h"
#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

// One thread may write while another reads. Both are false once the stream has ended.
struct StreamEnds {
  std::function<bool(v1::ExecuteRequest*)> read;
  std::function<bool(const v1::ExecuteResponse&)> write;
  Cancelled cancelled;
};

// Returns when every request has been answered, or the client has gone. A client that stops reading
// holds only its own results, and only as many as may be in flight, before its requests wait too.
absl::Status ServeExecuteStream(RequestRouter& router, const StreamEnds& stream);

}  // namespace daglane::daemon
