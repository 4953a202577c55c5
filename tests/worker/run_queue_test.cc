#include "worker/program/run_queue.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

namespace daglane::worker {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""us;

struct FakeClock {
  static Deadline now() { return time; }

  static inline Deadline time;
};

// Asking it takes 10 ns, and running one execution a microsecond.
struct FakeProgram {
  bool Runnable() const {
    FakeClock::time += 10ns;
    return waiting != 0;
  }
  bool AwaitsGpu() const { return awaits_gpu; }
  void Advance() {
    if (waiting == 0) return;
    --waiting;
    FakeClock::time += 1us;
  }

  int waiting = 0;
  bool awaits_gpu = false;
};

using Queue = RunQueue<FakeProgram, FakeClock>;

std::vector<FakeProgram*> Fill(Queue& queue, int count) {
  std::vector<FakeProgram*> programs(count);
  for (FakeProgram*& program : programs) program = &queue.Add(std::make_unique<FakeProgram>());
  return programs;
}

// Returns the time that the executions took, one after another.
Clock::duration Execute(Queue& queue, FakeProgram& program, int executions) {
  const Deadline start = FakeClock::time;
  for (int i = 0; i < executions; ++i) {
    for (++program.waiting; program.waiting != 0;) {
      if (queue.ProbablyRunnable()) queue.Advance();
    }
  }
  return FakeClock::time - start;
}

TEST_CASE("a thousand idle programs take less than a tenth of a busy one's time") {
  Queue alone;
  const Clock::duration undisturbed = Execute(alone, *Fill(alone, 1)[0], 20'000);
  Queue crowded;
  FakeProgram& busy = *Fill(crowded, 1001)[1000];
  Execute(crowded, busy, 2000);
  CHECK(Execute(crowded, busy, 20'000) < undisturbed * 11 / 10);
}

TEST_CASE("an idle program gets its turn while another is never out of work") {
  Queue queue;
  const std::vector<FakeProgram*> programs = Fill(queue, 100);
  Execute(queue, *programs[0], 20'000);
  programs[0]->waiting = 1'000'000;
  programs[50]->waiting = 1;
  for (const Deadline end = FakeClock::time + 100us; FakeClock::time < end;) queue.Advance();
  CHECK(programs[50]->waiting == 0);
}

TEST_CASE("a program that waits for a GPU is not forgotten") {
  Queue queue;
  const std::vector<FakeProgram*> programs = Fill(queue, 10);
  programs[3]->awaits_gpu = true;
  Execute(queue, *programs[0], 50'000);
  CHECK(queue.AwaitsGpu());
}

TEST_CASE("a worker never sleeps while any program has work, as programs come and go") {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Queue queue;
    std::vector<FakeProgram*> programs = Fill(queue, 1 + static_cast<int>(random() % 12));
    for (int step = 0; step < 300; ++step) {
      FakeClock::time += (random() % 8) * 1ms;
      const size_t chosen = random() % programs.size();
      if (const uint32_t choice = random() % 10; choice == 0) {
        programs.push_back(Fill(queue, 1)[0]);
      } else if (choice == 1 && programs.size() > 1) {
        queue.Remove(*programs[chosen]);
        programs.erase(programs.begin() + static_cast<int>(chosen));
      } else {
        programs[chosen]->waiting += 2;
      }
      while (queue.Runnable()) queue.Advance();
      REQUIRE(std::ranges::none_of(programs, &FakeProgram::waiting));
    }
  }
}

}  // namespace
}  // namespace daglane::worker
