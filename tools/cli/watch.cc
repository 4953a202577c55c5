// The commands that follow a running graph: `daglane top` and `daglane trace`.
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <csignal>
#include <iostream>
#include <map>
#include <ranges>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/trace/tracer.h"
#include "core/base/cancellation.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "tools/cli/commands.h"
#include "tools/cli/keyboard.h"
#include "tools/cli/stats_format.h"
#include "transport/ipc/waiter.h"

namespace daglane::cli {
namespace {

// Two listings in a row.
struct Interval {
  // Null unless the same graph was running then, with the same workers.
  const v1::GraphStats* Before(const v1::GraphInfo& graph) const {
    const auto found = std::ranges::find(last.graphs(), graph.instance(), &v1::GraphInfo::instance);
    const bool continues = found != last.graphs().end() && found->has_stats() &&
                           Continues(graph.stats(), found->stats()) &&
                           std::ranges::equal(graph.actors(), found->actors(), {},
                                              &v1::ActorInfo::pid, &v1::ActorInfo::pid);
    return continues ? &found->stats() : nullptr;
  }

  // How long its actors have computed in the interval, and then how many executions it has
  // finished.
  std::pair<double, uint64_t> Busyness(const v1::GraphInfo& graph) const {
    const v1::GraphStats* before = Before(graph);
    double seconds = 0;
    for (int i = 0; const v1::ActorStats& actor : graph.stats().actors()) {
      seconds +=
          actor.busy_seconds() - (before != nullptr ? before->actors(i++).busy_seconds() : 0);
    }
    return {seconds, graph.stats().finished() - (before != nullptr ? before->finished() : 0)};
  }

  std::vector<const v1::GraphInfo*> BusiestFirst() const {
    std::multimap<std::pair<double, uint64_t>, const v1::GraphInfo*, std::greater<>> sorted;
    for (const v1::GraphInfo& graph : now.graphs()) sorted.emplace(Busyness(graph), &graph);
    const auto graphs = std::views::values(sorted);
    return {graphs.begin(), graphs.end()};
  }

  std::string Text() const {
    std::string text;
    for (const v1::NodeStats& node : now.nodes()) {
      absl::StrAppend(&text, "Node ", Printable(node.name()), ": ", FormatBytes(node.shm_bytes()),
                      " of ", FormatBytes(node.shm_budget_bytes()), " shared memory, ",
                      node.descriptors(), " of ", node.descriptor_limit(), " descriptors\n");
    }
    for (const std::string& warning : now.warnings())
      absl::StrAppend(&text, "Warning: ", Printable(warning), "\n");
    for (const v1::GraphInfo* each : BusiestFirst()) {
      const v1::GraphInfo& graph = *each;
      const std::string detail = graph.failure() + graph.holdup();
      absl::StrAppend(&text, "\nGraph ", Quote(graph.name()), " is ", StateName(graph.state()),
                      detail.empty() ? "" : ": ", Printable(detail), "\n",
                      graph.has_stats() ? FormatStats(graph.stats(), Before(graph)) : "");
    }
    return now.graphs().empty() ? text + "\nNo graph is running.\n" : text;
  }

  Value Json() const {
    auto node = [](const v1::NodeStats& each) {
      return Value::Map({{"name", each.name()},
                         {"shm_bytes", each.shm_bytes()},
                         {"shm_budget_bytes", each.shm_budget_bytes()},
                         {"descriptors", each.descriptors()},
                         {"descriptor_limit", each.descriptor_limit()}});
    };
    auto graph = [&](const v1::GraphInfo& each) {
      return Value::Map(
          {{"name", each.name()},
           {"state", StateName(each.state())},
           {"stats", each.has_stats() ? StatsToValue(each.stats(), Before(each)) : Value()}});
    };
    return Value::Map(
        {{"nodes", ListOf(now.nodes(), node)}, {"graphs", ListOf(now.graphs(), graph)}});
  }

  v1::ListResponse last;
  v1::ListResponse now;
};

// Draws over the last screen. The last row is left for the cursor.
std::string AsScreen(std::string_view text, const winsize& size) {
  std::vector<std::string> lines = absl::StrSplit(absl::StripSuffix(text, "\n"), '\n');
  if (const size_t room = std::max(size.ws_row - 1, 1); lines.size() > room) {
    lines[room - 1] = absl::StrCat("[", lines.size() - room + 1,
                                   " more rows do not fit. Name a graph, or use --count.]");
    lines.resize(room);
  }
  return absl::StrCat("\033[H\033[?7l", absl::StrJoin(lines, "\033[K\n"), "\033[K\n\033[J\033[?7h");
}

// Call it before any thread starts.
absl::StatusOr<UniqueFd> CatchInterrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return OwnFd(signalfd(-1, &signals, SFD_CLOEXEC), "cannot catch signals");
}

}  // namespace

absl::Status Top(const Flags& flags) {
  // The terminal's settings must be put back, whichever way it ends.
  UniqueFd signals;
  std::optional<Keyboard> keyboard;
  if (flags.count == 0 && isatty(STDOUT_FILENO) == 1) {
    ASSIGN_OR_RETURN(signals, CatchInterrupts());
    keyboard.emplace();
  }
  const CancellationScope interruption(
      [&] { return signals.valid() && AwaitReadable(signals.get(), {}); });
  ASSIGN_OR_RETURN(const client::DaemonStub rpc,
                   client::DaemonStub::To(flags.address, flags.credentials));
  if (!flags.target.empty()) RETURN_IF_ERROR(rpc.Describe(flags.target).status());
  Interval interval;
  ASSIGN_OR_RETURN(interval.now, rpc.List(/*stats=*/true));
  for (int64_t shown = 0; std::cout && (flags.count == 0 || shown < flags.count); ++shown) {
    const Deadline next = DeadlineIn(flags.interval_seconds);
    if (keyboard && keyboard->Await('q', signals.get(), next)) break;
    std::this_thread::sleep_until(next);
    interval.last = std::move(interval.now);
    ASSIGN_OR_RETURN(interval.now, rpc.List(/*stats=*/true));
    auto& graphs = *interval.now.mutable_graphs();
    auto is_other = [&](const v1::GraphInfo& graph) {
      return !flags.target.empty() && graph.name() != flags.target;
    };
    graphs.erase(std::remove_if(graphs.begin(), graphs.end(), is_other), graphs.end());
    winsize size{};
    const bool is_live =
        flags.count == 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row != 0;
    std::cout << (flags.json ? WriteJson(interval.Json()) + "\n"
                  : is_live  ? AsScreen(interval.Text(), size)
                             : (shown == 0 ? "" : "\n") + interval.Text())
              << std::flush;
  }
  return absl::OkStatus();
}

absl::Status FinishTrace(client::Tracer& tracer) {
  ASSIGN_OR_RETURN(const uint64_t dropped, tracer.Stop());
  if (dropped != 0)
    std::cerr << "daglane: warning: " << Count(dropped, "step")
              << " came too fast for the trace.\n";
  return absl::OkStatus();
}

absl::Status Trace(const Flags& flags) {
  ASSIGN_OR_RETURN(const UniqueFd signals, CatchInterrupts());
  ASSIGN_OR_RETURN(const client::DaemonStub rpc,
                   client::DaemonStub::To(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(flags.target));
  if (!found.has_graph())
    return BadArgument(Quote(flags.target), " is an actor, and only a graph can be traced.");
  ASSIGN_OR_RETURN(const auto tracer,
                   client::Tracer::Start(rpc, client::Target::Of(found.graph()),
                                         found.graph().version(), found.plan(), flags.trace_file));
  std::cerr << "daglane: tracing for " << flags.trace_seconds << " s, or until Ctrl-C\n";
  const Deadline end = DeadlineIn(flags.trace_seconds);
  while (Clock::now() < end && tracer->alive() && !AwaitReadable(signals.get(), kCancelCheck)) {
  }
  return FinishTrace(*tracer);
}

}  // namespace daglane::cli
