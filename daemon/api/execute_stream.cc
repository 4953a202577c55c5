#include "daemon/api/execute_stream.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "client/rpc/chunked_payload.h"
#include "daemon/api/execute_request.h"

namespace daglane::daemon {
namespace {

// About what it costs to hand a request to another thread and wake that.
constexpr std::chrono::microseconds kQuickRequest(100);

// Starts and answers requests in order. The thread that reads requests answers a quick request
// itself. A slow one, or one that finds no room, goes to a second thread, so that later requests
// can overlap or cancel it.
class Responder {
 public:
  explicit Responder(const StreamEnds& stream) : stream_(stream) {}

  // Waits for the remaining requests.
  ~Responder() {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
  }

  void Add(PendingRequest pending) {
    std::unique_lock lock(mutex_);
    const bool is_first = queue_.empty();
    const bool may_start = is_first || queue_.back().has_started;
    lock.unlock();
    const bool has_started = may_start && pending.Start(client::kAtOnce);
    if (is_first && has_started && pending.Wait(Clock::now() + kQuickRequest))
      return Answer(pending);
    if (!thread_.joinable()) thread_ = std::jthread(&Responder::AnswerQueued, this);
    const size_t most = pending.useful_overlap();
    lock.lock();
    queue_.push_back({std::move(pending), has_started});
    changed_.notify_all();
    changed_.wait(lock, [&] { return queue_.size() <= most; });
  }

  void Cancel(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : queue_) {
      if (entry.pending.id() != id) continue;
      entry.is_cancelled = true;
      if (entry.has_started) entry.pending.Cancel();
    }
  }

 private:
  struct Entry {
    PendingRequest pending;
    // Those that have not come last, and only the second thread starts them.
    bool has_started = false;
    bool is_cancelled = false;
  };

  // Waits for room for the first request, and starts as many more as fit.
  void StartQueued(std::unique_lock<std::mutex>& lock) {
    size_t index = std::ranges::partition_point(queue_, &Entry::has_started) - queue_.begin();
    for (; index < queue_.size(); ++index) {
      Entry& entry = queue_[index];
      const bool is_settled = index == 0 || entry.is_cancelled;
      lock.unlock();
      if (is_settled) {
        entry.pending.Start([&] {
          const std::scoped_lock looking(mutex_);
          return entry.is_cancelled || stream_.cancelled();
        });
      }
      const bool has_started = entry.pending.Start(client::kAtOnce);
      lock.lock();
      if (!has_started) return;
      entry.has_started = true;
      if (entry.is_cancelled) entry.pending.Cancel();
    }
  }

  // If the write fails, so does the next read.
  void Answer(const PendingRequest& pending) const {
    v1::ExecuteResponse response;
    Attachment attachment;
    pending.Respond(response, &attachment);
    client::WriteWithAttachment(response, attachment, stream_.write);
  }

  void AnswerQueued() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return closing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      StartQueued(lock);
      // It stays queued until it is answered, which keeps the other thread from writing.
      const PendingRequest& pending = queue_.front().pending;
      lock.unlock();
      if (!stream_.cancelled() && pending.Wait(stream_.cancelled)) Answer(pending);
      lock.lock();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  const StreamEnds& stream_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> queue_;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace

absl::Status ServeExecuteStream(RequestRouter& router, const StreamEnds& stream) {
  Responder responder(stream);
  for (v1::ExecuteRequest request; stream.read(&request);) {
    if (request.cancel() != 0) {
      responder.Cancel(request.cancel());
      continue;
    }
    ASSIGN_OR_RETURN(const Value attachment, client::ReadAttachment(request, stream.read));
    responder.Add(PendingRequest::Prepare(router, request, attachment));
  }
  return absl::OkStatus();
}

}  // namespace daglane::daemon
