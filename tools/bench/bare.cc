// The floors: the least that each workload's waiting, copying or computing can cost.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <span>

#include "tools/bench/measure.h"

namespace daglane::bench {
namespace {

enum class Wait { kSpin, kYield, kSleep };

struct alignas(128) Slot {
  std::atomic<uint64_t> number;
  int event;
};

template <Wait kWait>
void Put(Slot& slot, uint64_t number) {
  slot.number.store(number, std::memory_order_release);
  if (kWait == Wait::kSleep) eventfd_write(slot.event, 1);
}

template <Wait kWait>
void Await(const Slot& slot, uint64_t number) {
  if (eventfd_t count = 0; kWait == Wait::kSleep) eventfd_read(slot.event, &count);
  while (slot.number.load(std::memory_order_acquire) != number) {
    if (kWait == Wait::kYield) sched_yield();
  }
}

// Passes a number from this process through `stages` others and back.
template <Wait kWait>
Figures Ring(size_t stages, Clock::duration silence = {}) {
  void* memory = mmap(nullptr, (stages + 1) * sizeof(Slot), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Check(memory != MAP_FAILED);
  const std::span slots(static_cast<Slot*>(memory), stages + 1);
  for (Slot& slot : slots) slot.event = eventfd(0, 0);
  for (size_t stage = 0; stage < stages; ++stage) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint64_t number = 1;; ++number) {
      Await<kWait>(slots[stage], number);
      Put<kWait>(slots[stage + 1], number);
    }
  }
  return Time(
      [&](uint64_t number) {
        Put<kWait>(slots.front(), number);
        Await<kWait>(slots.back(), number);
      },
      silence);
}

// Sends that many bytes to another process over loopback, which returns them once it has them all.
Figures TcpEcho(size_t bytes, Wait wait) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* place = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int near = socket(AF_INET, SOCK_STREAM, 0);
  Check(bind(listener, place, size) == 0 && listen(listener, 1) == 0 &&
        getsockname(listener, place, &size) == 0 && connect(near, place, size) == 0);
  const int far = accept(listener, nullptr, nullptr);
  for (const int on = 1; const int end : {near, far})
    setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

  std::vector<uint64_t> out(bytes / 8);
  std::vector<uint64_t> in(bytes / 8);
  auto receive = [&](int end) {
    for (size_t done = 0; done < bytes;) {
      const ssize_t count = recv(end, reinterpret_cast<char*>(in.data()) + done, bytes - done,
                                 wait == Wait::kSpin ? MSG_DONTWAIT : MSG_WAITALL);
      done += std::max<ssize_t>(count, 0);
    }
  };
  if (fork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (receive(far); send(far, in.data(), bytes, 0) > 0;) receive(far);
    _exit(0);
  }
  return Time([&](uint64_t number) {
    out.back() = number;
    Check(std::cmp_equal(send(near, out.data(), bytes, 0), bytes));
    receive(near);
    Check(in.back() == number);
  });
}

Figures CopyMiB() {
  std::vector<uint64_t> from(1 << 17);
  std::vector<uint64_t> to(1 << 17);
  return Time([&](uint64_t number) {
    from.back() = number;
    std::ranges::copy(from, to.begin());
    asm volatile("" : : "r"(to.data()) : "memory");
  });
}

// The work of one execution of a chain of four, with up to four cores kept busy and no waiting.
Figures ComputeAlone() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  const int cores = std::min(CPU_COUNT(&cpus), 4);
  std::atomic<uint64_t> sink = 1;
  std::vector<std::jthread> others(cores - 1);
  for (std::jthread& other : others) {
    other = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) sink = Compute(sink);
    });
  }
  constexpr int kBatch = 64;
  Figures figures = Time([&](uint64_t) {
    for (int i = 0; i < kBatch; ++i) sink = Compute(sink);
  });
  for (auto& [name, figure] : figures) figure *= 4.0 / cores / kBatch;
  return figures;
}

}  // namespace
}  // namespace daglane::bench

int main(int argc, char** argv) {
  using namespace daglane::bench;  // NOLINT(google-build-using-namespace)
  return Main(argc, argv,
              {{"spin", [] { return Ring<Wait::kSpin>(1); }},
               {"sleep_after_silence", [] { return Ring<Wait::kSleep>(1, kSilence); }},
               {"yield4", [] { return Ring<Wait::kYield>(4); }},
               {"sleep4", [] { return Ring<Wait::kSleep>(4); }},
               {"tcp", [] { return TcpEcho(8, Wait::kSleep); }},
               {"tcp_spin", [] { return TcpEcho(8, Wait::kSpin); }},
               {"tcp_16mib", [] { return TcpEcho(16 << 20, Wait::kSleep); }},
               {"copy_1mib", CopyMiB},
               {"compute", ComputeAlone}});
}
