#include "client/trace/tracer.h"

#include "core/base/cancellation.h"
#include "core/base/thread.h"

namespace daglane::client {
namespace {

constexpr std::chrono::milliseconds kPause(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Tracer>> Tracer::Start(DaemonStub rpc, Target graph,
                                                      uint32_t version, const v1::Plan& plan,
                                                      const std::string& path) {
  ASSIGN_OR_RETURN(PerfettoWriter file, PerfettoWriter::Create(path, plan));
  std::unique_ptr<Tracer> tracer(
      new Tracer(std::move(rpc), std::move(graph), version, std::move(file)));
  RETURN_IF_ERROR(tracer->Poll(/*stop=*/false).status());
  ASSIGN_OR_RETURN(tracer->thread_,
                   StartThread("daglane-trace", std::bind_front(&Tracer::Run, tracer.get())));
  return tracer;
}

absl::StatusOr<bool> Tracer::Poll(bool stop) {
  ASSIGN_OR_RETURN(const v1::TraceResponse response, rpc_.Trace(graph_, version_, id_, stop));
  for (const v1::TraceEvent& event : response.events()) file_.Add(event);
  dropped_ += response.dropped();
  return response.is_behind();
}

void Tracer::Run(const std::stop_token& stop) {
  const CancellationScope patience([&] { return stop.stop_requested() && rpc_.IsUnresponsive(); });
  for (; !stop.stop_requested() && alive_; std::this_thread::sleep_for(kPause))
    alive_ = Poll(/*stop=*/false).ok();
  // An actor records its last send after the client has the result.
  for (int tries = 0; tries < 100 && alive_ && Poll(/*stop=*/false).value_or(false); ++tries)
    std::this_thread::sleep_for(kPause);
  if (alive_) Poll(/*stop=*/true).IgnoreError();
}

absl::StatusOr<uint64_t> Tracer::Stop() {
  std::call_once(stopped_, [this] {
    // Start failed before it made the thread.
    if (!thread_.joinable()) return;
    thread_ = {};
    outcome_ = file_.Finish();
  });
  RETURN_IF_ERROR(outcome_);
  return dropped_;
}

}  // namespace daglane::client
