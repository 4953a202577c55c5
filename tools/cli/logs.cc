// `daglane logs`.
#include <algorithm>
#include <iostream>
#include <thread>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/rpc/daemon_stub.h"
#include "core/base/status.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "tools/cli/commands.h"
#include "tools/cli/find_daemons.h"

namespace daglane::cli {
namespace {

using Log = v1::GetLogsResponse::Log;

constexpr std::chrono::milliseconds kFollowInterval(100);

struct LogLine {
  // 0 if it is not known.
  int64_t unix_microseconds;
  std::string actor;
  std::string text;
};

// Empty for 0.
std::string FormatTime(int64_t unix_microseconds) {
  return unix_microseconds == 0
             ? ""
             : absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromUnixMicros(unix_microseconds),
                                absl::UTCTimeZone());
}

// `seen` is how much of the log has been printed before.
void AddLines(const Log& log, uint64_t seen, std::vector<LogLine>& lines) {
  if (log.text().empty()) return;
  uint64_t offset = log.dropped_bytes();
  auto add = [&](std::string text) {
    const auto later =
        std::ranges::upper_bound(log.times(), offset, {}, &v1::GetLogsResponse::Time::offset);
    lines.emplace_back(later == log.times().begin() ? 0 : std::prev(later)->unix_microseconds(),
                       log.actor(), std::move(text));
  };
  if (offset > seen) add(absl::StrCat("[", FormatBytes(offset - seen), " dropped]"));
  for (const std::string_view line : absl::StrSplit(absl::StripSuffix(log.text(), "\n"), '\n')) {
    add(std::string(line));
    offset += line.size() + 1;
  }
}

void PrintLines(const Flags& flags, std::vector<LogLine> lines) {
  std::ranges::stable_sort(lines, {}, &LogLine::unix_microseconds);
  for (const LogLine& line : lines) {
    const std::string time = FormatTime(line.unix_microseconds);
    if (flags.json) {
      std::cout << WriteJson(Value::Map({{"time", time.empty() ? Value() : time},
                                         {"actor", line.actor},
                                         {"text", line.text}}))
                << '\n';
    } else {
      std::cout << (flags.times && !time.empty() ? time + " " : "") << '(' << Printable(line.actor)
                << ") " << line.text << '\n';
    }
  }
  std::cout.flush();
}

bool HasEnded(const absl::StatusOr<v1::DescribeResponse>& found) {
  if (!found.ok()) return absl::IsNotFound(found.status());
  return (found->has_graph() ? found->graph().state() : found->actor().state()) == v1::STATE_FAILED;
}

Value LogToValue(const Log& log) {
  return Value::Map(
      {{"actor", log.actor()}, {"text", log.text()}, {"dropped_bytes", log.dropped_bytes()}});
}

}  // namespace

absl::Status Logs(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::DaemonStub rpc, FindDaemonWithTarget(flags));
  v1::GetLogsRequest request;
  request.set_name(ToUtf8(flags.target));
  request.set_times(flags.times || flags.follow);
  while (std::cout) {
    const bool is_last = !flags.follow || HasEnded(rpc.Describe(flags.target));
    ASSIGN_OR_RETURN(v1::GetLogsResponse response, rpc.GetLogs(request));
    if (flags.json && !request.times()) {
      std::cout << WriteJson(Value::Map({{"logs", ListOf(response.logs(), LogToValue)}})) << '\n';
      break;
    }
    std::vector<LogLine> lines;
    for (Log& log : *response.mutable_logs()) {
      // The rest of a last line may be on its way.
      if (!is_last) log.mutable_text()->resize(log.text().rfind('\n') + 1);
      if (log.text().empty()) continue;
      uint64_t& seen = (*request.mutable_skipped_bytes())[log.id()];
      AddLines(log, seen, lines);
      seen = log.dropped_bytes() + log.text().size();
    }
    PrintLines(flags, std::move(lines));
    if (is_last) break;
    std::this_thread::sleep_for(kFollowInterval);
  }
  return absl::OkStatus();
}

}  // namespace daglane::cli
