// The commands that follow a running graph: `daglane top` and `daglane trace`.
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <csignal>
#include <iostream>
#include <list>
#include <map>
#include <ranges>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/format/stats_format.h"
#include "client/trace/tracer.h"
#include "core/base/cancellation.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "tools/cli/commands.h"
#include "tools/cli/find_daemons.h"
#include "tools/cli/keyboard.h"
#include "transport/ipc/waiter.h"

namespace daglane::cli {
namespace {

// Two listings in a row from one daemon.
struct Interval {
  // With a `graph` that is not empty, it leaves out the others.
  absl::Status Advance(const std::string& graph) {
    last = std::move(now);
    ASSIGN_OR_RETURN(now, daemon.rpc.List(/*stats=*/true));
    auto& graphs = *now.mutable_graphs();
    auto is_other = [&](const v1::GraphInfo& each) {
      return !graph.empty() && each.name() != graph;
    };
    graphs.erase(std::remove_if(graphs.begin(), graphs.end(), is_other), graphs.end());
    return absl::OkStatus();
  }

  // Null unless the same graph was running then, with the same workers.
  const v1::GraphStats* Before(const v1::GraphInfo& graph) const {
    const auto found = std::ranges::find(last.graphs(), graph.instance(), &v1::GraphInfo::instance);
    const bool continues = found != last.graphs().end() && found->has_stats() &&
                           client::Continues(graph.stats(), found->stats()) &&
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
    std::string text = daemon.heading;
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
      absl::StrAppend(&text, "\nGraph ", Quote(graph.name()), " is ",
                      client::StateName(graph.state()), detail.empty() ? "" : ": ",
                      Printable(detail), "\n",
                      graph.has_stats() ? client::FormatStats(graph.stats(), Before(graph)) : "");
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
           {"state", client::StateName(each.state())},
           {"stats",
            each.has_stats() ? client::StatsToValue(each.stats(), Before(each)) : Value()}});
    };
    return Value::Map(
        {{"nodes", ListOf(now.nodes(), node)}, {"graphs", ListOf(now.graphs(), graph)}});
  }

  FoundDaemon daemon;
  v1::ListResponse last;
  v1::ListResponse now;
};

absl::StatusOr<std::list<Interval>> ChooseIntervals(const Flags& flags) {
  std::list<Interval> intervals;
  if (flags.target.empty()) {
    ASSIGN_OR_RETURN(const std::vector<FoundDaemon> daemons, FindDaemons(flags));
    for (const FoundDaemon& daemon : daemons) intervals.push_back({daemon});
  } else {
    ASSIGN_OR_RETURN(const client::DaemonStub rpc, FindDaemonWithTarget(flags));
    RETURN_IF_ERROR(rpc.Describe(flags.target).status());
    intervals.push_back({{rpc}});
  }
  return intervals;
}

// A private daemon ends with its script, so that is an error only once no daemon is left.
absl::Status AdvanceAll(std::list<Interval>& intervals, const std::string& graph) {
  absl::Status status;
  for (auto each = intervals.begin(); each != intervals.end();) {
    status = each->Advance(graph);
    each = status.ok() ? std::next(each) : intervals.erase(each);
  }
  return intervals.empty() ? status : absl::OkStatus();
}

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
  ASSIGN_OR_RETURN(std::list<Interval> intervals, ChooseIntervals(flags));
  RETURN_IF_ERROR(AdvanceAll(intervals, flags.target));
  for (int64_t shown = 0; std::cout && (flags.count == 0 || shown < flags.count); ++shown) {
    const Deadline next = DeadlineIn(flags.interval_seconds);
    if (keyboard && keyboard->Await('q', signals.get(), next)) break;
    std::this_thread::sleep_until(next);
    RETURN_IF_ERROR(AdvanceAll(intervals, flags.target));
    const std::string text = absl::StrJoin(
        intervals, "\n", [](std::string* out, const Interval& each) { *out += each.Text(); });
    winsize size{};
    const bool is_live =
        flags.count == 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row != 0;
    std::cout << (flags.json ? WriteJson(intervals.front().Json()) + "\n"
                  : is_live  ? AsScreen(text, size)
                             : (shown == 0 ? "" : "\n") + text)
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
  ASSIGN_OR_RETURN(const client::DaemonStub rpc, FindDaemonWithTarget(flags));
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
