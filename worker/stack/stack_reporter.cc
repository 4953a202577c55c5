#include "worker/stack/stack_reporter.h"

#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "core/base/deadline.h"
#include "core/base/text.h"
#include "worker/stack/native_stack.h"

namespace daglane::worker {
namespace {

using SignalHandler = void (*)(int);

constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
// A process that has crashed may be too damaged to finish its report.
constexpr unsigned kCrashReportSeconds = 10;
// A thread does not answer if it has blocked the signal, or is waiting for a disk.
constexpr std::chrono::milliseconds kThreadAnswerTime(200);
constexpr std::chrono::seconds kAllThreadsAnswerTime(3);
// The threads with Daglane's names that run an actor's code. A C++ actor's own inherit the first.
constexpr std::array<std::string_view, 3> kActorThreads = {"daglane-worker", "daglane-method",
                                                           "daglane-async"};

// What the handlers use. It is never destroyed.
struct Reporter {
  // A child that the actor forks inherits the handlers, and must not write the parent's report.
  pid_t process;
  int fd;
  StatusPage* status;
  std::atomic<SignalHandler> write_interpreted_stack;
  // Those that the crash signals had before, by number.
  std::array<struct sigaction, 32> earlier_actions;

  std::atomic<pid_t> crashed_thread;
  std::atomic<int> crash_signal;

  // The thread clears the first as it begins its answer, and the second as it finishes.
  std::atomic<pid_t> asked_thread;
  std::atomic<bool> is_answer_due;
  NativeStack answer;
} reporter;

// The handlers run on this in the main thread, whose own stack may have overflowed.
alignas(64) std::array<char, 1 << 20> signal_stack;

int ReportSignal() { return SIGRTMAX - 2; }

pid_t ThisThread() { return static_cast<pid_t>(syscall(SYS_gettid)); }

void WriteReport(std::string_view text) { WriteAll(reporter.fd, text); }

void BeginReport() { lseek(reporter.fd, kReportOffset, SEEK_SET); }

uint32_t ReportBytes() { return lseek(reporter.fd, 0, SEEK_CUR) - kReportOffset; }

void WriteInterpretedStack() {
  if (const SignalHandler write = reporter.write_interpreted_stack) write(ReportSignal());
}

// It ends where the worker called the actor's code, if the thread is in that.
void WriteNativeStack(const NativeStack& stack) {
  WriteReport("Native stack (most recent call first):\n");
  bool is_in_actor = false;
  bool has_ended = false;
  stack.ForEachFrame([&](const NativeFrame& frame) {
    has_ended |= is_in_actor && frame.is_in_worker;
    // Further out, the headers' frames only pass a call on. Without debug information, though, the
    // actor's own code may be inlined in them.
    if (has_ended || (is_in_actor && !frame.file.empty() && frame.IsFromHeaders())) return;
    frame.Print(WriteReport);
    const bool is_libc =
        frame.object.starts_with("libc.") || frame.object.starts_with("libpthread");
    is_in_actor |= !frame.is_in_worker && !is_libc && !frame.IsFromHeaders();
  });
}

void DieOfCrashSignal(int /*alarm*/) {
  std::ignore = std::signal(reporter.crash_signal, SIG_DFL);
  std::ignore = std::raise(reporter.crash_signal);
}

void ReportCrash(int signal) {
  reporter.crash_signal = signal;
  std::ignore = std::signal(SIGALRM, DieOfCrashSignal);
  alarm(kCrashReportSeconds);
  BeginReport();
  WriteInterpretedStack();
  reporter.status->crash_report_bytes = ReportBytes();
  WriteNativeStack(NativeStack::Capture());
  reporter.status->crash_report_bytes = ReportBytes();
  alarm(0);
}

void OnCrashSignal(int signal, siginfo_t* info, void* /*context*/) {
  if (getpid() == reporter.process) {
    pid_t first = 0;
    if (reporter.crashed_thread.compare_exchange_strong(first, ThisThread())) {
      ReportCrash(signal);
    } else if (first == ThisThread()) {
      // Writing the report has crashed too, perhaps with another signal.
      DieOfCrashSignal(0);
    } else {
      sleep(kCrashReportSeconds);
    }
  }
  sigaction(signal, &reporter.earlier_actions[signal], nullptr);
  // A fault happens again when this returns, but a signal that was sent does not.
  if (info->si_code <= 0) std::ignore = std::raise(signal);
}

void OnReportSignal(int /*signal*/) {
  if (pid_t asked = ThisThread(); !reporter.asked_thread.compare_exchange_strong(asked, 0)) return;
  const int interrupted_errno = errno;
  WriteInterpretedStack();
  reporter.answer = NativeStack::Capture();
  reporter.is_answer_due = false;
  errno = interrupted_errno;
}

// The thread only captures its native stack. Naming the frames takes long, so the caller does that.
void WriteStacksOf(pid_t thread, Deadline deadline) {
  constexpr std::string_view kNoAnswer = "It did not answer a signal.\n";
  if (reporter.is_answer_due) return WriteReport(kNoAnswer);
  reporter.is_answer_due = true;
  reporter.asked_thread = thread;
  syscall(SYS_tgkill, reporter.process, thread, ReportSignal());
  while (reporter.is_answer_due) {
    if (Clock::now() > deadline && reporter.asked_thread.exchange(0) != 0) {
      reporter.is_answer_due = false;
      return WriteReport(kNoAnswer);
    }
    // It has begun, but is stuck in the handler. No other thread can be asked until it finishes.
    if (Clock::now() > deadline + kAllThreadsAnswerTime) return WriteReport(kNoAnswer);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  WriteNativeStack(reporter.answer);
}

std::set<pid_t> ListThreads() {
  std::set<pid_t> threads;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task", ignored))
    threads.insert(std::stoi(entry.path().filename()));
  return threads;
}

}  // namespace

void StartStackReporter(UniqueFd status_file, StatusPage& status,
                        const RegisterInterpreter& register_interpreter) {
  static const absl::NoDestructor<UniqueFd> kFile(std::move(status_file));
  reporter.process = getpid();
  reporter.fd = kFile->get();
  reporter.status = &status;
  if (register_interpreter != nullptr) register_interpreter(ReportSignal(), reporter.fd);

  const stack_t stack{.ss_sp = signal_stack.data(), .ss_size = signal_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  struct sigaction of_interpreter{};
  action.sa_handler = OnReportSignal;
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  sigaction(ReportSignal(), &action, &of_interpreter);
  if (register_interpreter != nullptr) reporter.write_interpreted_stack = of_interpreter.sa_handler;
  action.sa_sigaction = OnCrashSignal;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO | SA_NODEFER;
  for (const int signal : kCrashSignals)
    sigaction(signal, &action, &reporter.earlier_actions[signal]);
}

void ForgetInterpreter() { reporter.write_interpreted_stack = nullptr; }

std::string ReportAllStacks() {
  if (reporter.crashed_thread != 0) return "The actor has crashed.\n";
  struct sigaction action{};
  sigaction(ReportSignal(), nullptr, &action);
  if (action.sa_handler != OnReportSignal)
    return absl::StrCat("The actor has taken over signal ", ReportSignal(),
                        ", which this needs.\n");

  BeginReport();
  const Deadline end = Clock::now() + kAllThreadsAnswerTime;
  for (const pid_t thread : ListThreads()) {
    std::string name;
    std::getline(std::ifstream(absl::StrCat("/proc/self/task/", thread, "/comm")), name);
    if (name.starts_with("daglane-") && std::ranges::count(kActorThreads, name) == 0) continue;
    const bool is_main = thread == reporter.process;
    WriteReport(absl::StrCat(ReportBytes() == 0 ? "" : "\n", "Thread ", thread, " (",
                             is_main ? "main" : Printable(name), ")\n"));
    WriteStacksOf(thread, std::min(end, Clock::now() + kThreadAnswerTime));
  }
  return std::string(ReportIn(*reporter.status, ReportBytes()));
}

}  // namespace daglane::worker
