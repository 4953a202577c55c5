// Keeps a graph recording its steps, and writes them to a file as they come.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "client/rpc/daemon_stub.h"
#include "client/trace/perfetto_writer.h"
#include "core/base/crypto.h"

namespace daglane::client {

// Thread-safe.
class Tracer {
 public:
  // The graph is recording by the time that this returns.
  static absl::StatusOr<std::unique_ptr<Tracer>> Start(DaemonStub rpc, Target graph,
                                                       uint32_t version, const v1::Plan& plan,
                                                       const std::string& path);
  ~Tracer() { Stop().IgnoreError(); }

  // Whether the graph is still there to be traced.
  bool alive() const { return alive_; }

  // Finishes the file, even if the graph has gone, and returns how many steps are missing from it
  // because they came too fast.
  absl::StatusOr<uint64_t> Stop();

 private:
  Tracer(DaemonStub rpc, Target graph, uint32_t version, PerfettoWriter file)
      : rpc_(std::move(rpc)), graph_(std::move(graph)), version_(version), file_(std::move(file)) {}

  // Says whether the graph is behind in its recording.
  absl::StatusOr<bool> Poll(bool stop);
  void Run(const std::stop_token& stop);

  const DaemonStub rpc_;
  const Target graph_;
  const uint32_t version_;
  const uint32_t id_ = RandomNumber();
  PerfettoWriter file_;
  uint64_t dropped_ = 0;
  std::atomic<bool> alive_ = true;
  std::once_flag stopped_;
  absl::Status outcome_;
  std::jthread thread_;
};

}  // namespace daglane::client
