// A worker's programs, or its callers, kept so that those that are idle do not slow one that is
// busy.
//
// A ring of the worker's doorbell does not say which program has work, so the worker has to ask
// them. It asks the active ones on every poll. It asks the idle ones in a scan, and spends at most
// a sixteenth of its time on scans.
#pragma once

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "core/base/deadline.h"

namespace daglane::worker {

// A Program has Runnable, AwaitsGpu and Advance, as worker::Program does.
template <class Program, class TimeSource = Clock>
class RunQueue {
 public:
  // So few programs cost less to ask than to keep track of.
  static constexpr size_t kFew = 4;
  static constexpr std::chrono::milliseconds kIdleAfter{10};
  // A scan that was preempted says little about the cost of the next.
  static constexpr std::chrono::milliseconds kLongestScanInterval{2};

  const std::vector<std::unique_ptr<Program>>& programs() const { return programs_; }

  Program& Add(std::unique_ptr<Program> program) {
    active_.push_back({program.get(), TimeSource::now()});
    return *programs_.emplace_back(std::move(program));
  }

  void Remove(const Program& program) {
    std::erase_if(active_, [&](const Active& each) { return each.program == &program; });
    std::erase(idle_, &program);
    std::erase_if(programs_, [&](const auto& each) { return each.get() == &program; });
  }

  // It may miss an idle program until the next scan is due.
  bool ProbablyRunnable() {
    if (AnyActive(&Program::Runnable)) return true;
    return !idle_.empty() && ++polls_ % 8 == 0 && ScanIfDue();
  }

  // It misses none.
  bool Runnable() { return WakeIdle() || AnyActive(&Program::Runnable); }

  // A program that waits for a GPU never counts as idle.
  bool AwaitsGpu() const { return AnyActive(&Program::AwaitsGpu); }

  // Has another program go first from now on.
  void Rotate() {
    if (!active_.empty()) std::ranges::rotate(active_, active_.begin() + 1);
  }

  // Gives each active program a turn.
  void Advance() {
    if (programs_.size() <= kFew && idle_.empty()) [[likely]] {
      for (const Active& each : active_) each.program->Advance();
      return;
    }
    for (Active& each : active_) {
      if (!each.program->Runnable()) continue;
      each.program->Advance();
      each.has_run = true;
    }
    ScanIfDue();
  }

 private:
  struct Active {
    Program* program;
    // As of the last scan.
    Deadline last_run;
    bool has_run = false;
  };

  bool AnyActive(bool (Program::*question)() const) const {
    return std::ranges::any_of(active_, question, &Active::program);
  }

  // Says whether an idle program has become runnable.
  bool ScanIfDue() {
    const Deadline start = TimeSource::now();
    if (start < next_scan_) return false;
    for (Active& each : active_) {
      if (std::exchange(each.has_run, false) || each.program->AwaitsGpu()) each.last_run = start;
    }
    std::erase_if(active_, [&](const Active& each) {
      const bool is_idle = start - each.last_run > kIdleAfter;
      if (is_idle) idle_.push_back(each.program);
      return is_idle;
    });
    const bool has_woken = WakeIdle();
    const Deadline end = TimeSource::now();
    next_scan_ = end + std::min<Clock::duration>(16 * (end - start), kLongestScanInterval);
    return has_woken;
  }

  bool WakeIdle() {
    return std::erase_if(idle_, [this](Program* program) {
             const bool is_runnable = program->Runnable();
             if (is_runnable) active_.push_back({.program = program, .has_run = true});
             return is_runnable;
           }) != 0;
  }

  std::vector<std::unique_ptr<Program>> programs_;
  std::vector<Active> active_;
  std::vector<Program*> idle_;
  Deadline next_scan_;
  uint32_t polls_ = 0;
};

}  // namespace daglane::worker
