// A timeline in the Trace Event Format, which Perfetto opens. Each node is a process there, and
// each actor a thread.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/file.h"
#include "daglane/v1/plan.pb.h"
#include "daglane/v1/stats.pb.h"

namespace daglane::client {

class PerfettoWriter {
 public:
  // Checks that it can be written, but leaves what is there until the first events come.
  static absl::StatusOr<PerfettoWriter> Create(const std::string& path, const v1::Plan& plan);

  // Each process's events must come in order.
  void Add(const v1::TraceEvent& event);

  // Reports any failure to write.
  absl::Status Finish();

 private:
  struct Track {
    // Its "pid" and "tid", as JSON.
    std::string place;
    // The end of its latest event.
    int64_t last = 0;
    // The latest run, for each of its executions. It is written once something else comes.
    std::vector<v1::TraceEvent> batch;
  };

  struct Channel {
    // JSON strings, without their quotes.
    std::string value;
    std::vector<int> readers;
    bool is_start = false;
  };

  PerfettoWriter(std::string path, UniqueFd file, const v1::Plan& plan);

  void AddBatch(Track& track);
  void AddStep(Track& track, const v1::TraceEvent& event, size_t batch_size);
  void AddSkip(const Track& track, const v1::TraceEvent& event);
  void AddSlice(const Track& track, std::string_view category, std::string_view name, int64_t start,
                int64_t end, uint64_t execution);
  void AddArrow(const Track& track, const v1::TraceEvent& event, int reader);
  void Flush();

  std::string path_;
  UniqueFd file_;
  bool is_emptied_ = false;
  absl::Status status_;
  std::string text_;
  // The client's comes first.
  std::vector<Track> tracks_;
  std::vector<std::string> tasks_;
  std::vector<Channel> channels_;
  // Numbers each wiring as it first appears.
  absl::flat_hash_map<uint32_t, uint64_t> wirings_;
};

}  // namespace daglane::client
