// Turns the steps of a plan, which refer to things by number, into steps that point at them.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "worker/program/sequential_program.h"

namespace daglane::worker {

class SequentialProgram::Builder {
 public:
  explicit Builder(SequentialProgram& program);

  absl::Status Build();

 private:
  struct Maker {
    Task* task;
    int32_t planned_task;
    size_t result;
  };

  uint32_t RegisterOf(int value) {
    return registers_.emplace(value, registers_.size()).first->second;
  }

  void AddReceive(int channel);
  void AddSend(int channel);
  absl::Status AddRun(int index);
  absl::Status PlaceConstant(int value, const Value& loaded);
  void MarkLastUses();
  void FormChains();
  void FormChain(std::span<Step> steps);
  absl::Status ReserveTemporaries();
  // The size of the object for a step's result, or 0 if it will need none or that is not known.
  size_t TemporaryOf(const Step& step) const;

  SequentialProgram& program_;
  internal::Install& install_;
  // By channel.
  absl::flat_hash_map<int, v1::Transport> transports_;
  std::vector<uint32_t> constants_;
  // These are by value. The copy of a constant that built-in ops use on the GPU is by its
  // complement.
  absl::flat_hash_map<int, uint32_t> registers_;
  absl::flat_hash_map<int, Maker> makers_;
  absl::flat_hash_map<int, Step> postponed_;
  // The registers of results that go straight into a channel, and of those that only a chain reads.
  absl::flat_hash_set<uint32_t> lent_;
  absl::flat_hash_set<uint32_t> tiled_;
};

}  // namespace daglane::worker
