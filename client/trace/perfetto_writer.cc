#include "client/trace/perfetto_writer.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

// As a JSON string, without the quotes.
std::string Escaped(std::string_view text) {
  const std::string quoted = nlohmann::json(ToUtf8(text)).dump();
  return quoted.substr(1, quoted.size() - 2);
}

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

absl::StatusOr<PerfettoWriter> PerfettoWriter::Create(const std::string& path,
                                                      const v1::Plan& plan) {
  UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return BadArgument(SystemError("cannot write " + Quote(path)).message());
  return PerfettoWriter(path, std::move(file), plan);
}

PerfettoWriter::PerfettoWriter(std::string path, UniqueFd file, const v1::Plan& plan)
    : path_(std::move(path)),
      file_(std::move(file)),
      text_(R"({"displayTimeUnit":"ns","traceEvents":[)") {
  absl::flat_hash_map<std::string_view, size_t> nodes;
  for (int actor = kClient; actor < plan.actors_size(); ++actor) {
    const std::string& node = actor == kClient ? plan.client_node() : plan.actors(actor).node();
    const auto [process, is_new] = nodes.emplace(node, nodes.size() + 1);
    // Perfetto expects a thread's number to be no process's.
    const Track& track = tracks_.emplace_back(
        absl::StrFormat(R"("pid":%d,"tid":%d)", process->second, (2 * kMaxActors) + actor));
    auto label = [&](std::string_view what, std::string_view name) {
      absl::StrAppendFormat(&text_, R"(%s{"ph":"M","name":"%s",%s,"args":{"name":"%s"}})",
                            text_.ends_with('[') ? "\n" : ",\n", what, track.place, Escaped(name));
    };
    if (is_new) label("process_name", "node " + node);
    label("thread_name", actor == kClient ? kClientName : plan.actors(actor).name());
  }
  for (int index = 0; index < plan.tasks_size(); ++index) {
    // A chain is one step, which goes by its first task.
    const std::string& name = plan.tasks(index).name();
    const bool starts_chain = !plan.tasks(index).chained() && index + 1 < plan.tasks_size() &&
                              plan.tasks(index + 1).chained();
    tasks_.push_back(Escaped(starts_chain ? name + " & ..." : name));
  }
  for (const v1::Channel& channel : plan.channels()) {
    const v1::PlannedValue& value = plan.values(channel.value());
    channels_.push_back({Escaped(value.name()),
                         {channel.readers().begin(), channel.readers().end()},
                         value.origin() == v1::PlannedValue::ORIGIN_START});
  }
}

void PerfettoWriter::Add(const v1::TraceEvent& event) {
  const bool runs = event.kind() == v1::TraceEvent::KIND_RUN;
  const bool skips = event.kind() == v1::TraceEvent::KIND_SKIP;
  const auto position = static_cast<size_t>(event.actor() - kClient);
  const size_t num_subjects = runs || skips ? tasks_.size() : channels_.size();
  if (position >= tracks_.size() || static_cast<size_t>(event.subject()) >= num_subjects) return;
  Track& track = tracks_[position];
  if (skips) return AddSkip(track, event);
  // The executions of one batch have the same start.
  if (!track.batch.empty() && !(runs && track.batch[0].start() == event.start())) AddBatch(track);
  runs ? track.batch.push_back(event) : AddStep(track, event, 1);
}

void PerfettoWriter::AddBatch(Track& track) {
  AddStep(track, track.batch[0], track.batch.size());
  track.batch.clear();
}

// It is an instant, since it may come while the actor runs another execution's task.
void PerfettoWriter::AddSkip(const Track& track, const v1::TraceEvent& event) {
  absl::StrAppend(&text_, ",\n", R"({"ph":"i","cat":"skipped","name":"skip )",
                  tasks_[event.subject()], "\",", track.place, R"(,"ts":)",
                  Microseconds(event.start()), R"(,"args":{"execution":)", event.execution(), "}}");
}

void PerfettoWriter::AddStep(Track& track, const v1::TraceEvent& event, size_t batch_size) {
  const bool runs = event.kind() == v1::TraceEvent::KIND_RUN;
  const auto subject = static_cast<size_t>(event.subject());
  // Slices on one track must not overlap, which a client's two threads or a corrected clock could
  // bring about.
  const int64_t start = std::max(event.start(), track.last);
  const int64_t end = std::max(event.end(), start + 1);
  const bool sends = event.kind() == v1::TraceEvent::KIND_SEND;
  const std::string& name = runs ? tasks_[subject] : channels_[subject].value;
  // Shorter gaps are only the way from one step to the next.
  constexpr int64_t kShortestWait = 1000;
  if (event.actor() != kClient && track.last != 0 && start - track.last >= kShortestWait) {
    AddSlice(track, "waiting",
             (runs    ? "wait to run "
              : sends ? "wait to send "
                      : "wait for ") +
                 name,
             track.last, start, event.execution());
  }
  track.last = end;
  AddSlice(track, runs ? "computing" : "transfer",
           (runs    ? ""
            : sends ? "send "
                    : "receive ") +
               name + (batch_size == 1 ? "" : absl::StrCat(" (batch of ", batch_size, ")")),
           start, end, event.execution());
  if (!runs && !channels_[subject].is_start) {
    v1::TraceEvent shown = event;
    shown.set_start(start);
    for (const int reader : channels_[subject].readers) {
      if (sends || reader == event.actor()) AddArrow(track, shown, reader);
    }
  }
  if (text_.size() > 1 << 20) Flush();
}

void PerfettoWriter::AddSlice(const Track& track, std::string_view category, std::string_view name,
                              int64_t start, int64_t end, uint64_t execution) {
  absl::StrAppend(&text_, ",\n", R"({"ph":"X","cat":")", category, R"(","name":")", name, "\",",
                  track.place, R"(,"ts":)", Microseconds(start), R"(,"dur":)",
                  Microseconds(end - start), R"(,"args":{"execution":)", execution, "}}");
}

// One end of an arrow. It attaches to the slice that starts at its time.
void PerfettoWriter::AddArrow(const Track& track, const v1::TraceEvent& event, int reader) {
  const uint64_t wiring = wirings_.emplace(event.wiring(), wirings_.size()).first->second;
  const uint64_t id =
      (wiring << 44) +
      (((event.execution() * channels_.size()) + event.subject()) * tracks_.size()) +
      (reader - kClient);
  absl::StrAppend(
      &text_, ",\n",
      event.kind() == v1::TraceEvent::KIND_SEND ? R"({"ph":"s",)" : R"({"ph":"f","bp":"e",)",
      R"("cat":"edge","name":")", channels_[event.subject()].value, R"(","id":)", id, ",",
      track.place, R"(,"ts":)", Microseconds(event.start()), "}");
}

void PerfettoWriter::Flush() {
  // This fails for a pipe, which needs no emptying.
  if (!std::exchange(is_emptied_, true)) std::ignore = ftruncate(file_.get(), 0);
  if (status_.ok() && !WriteAll(file_.get(), text_))
    status_ = SystemError("cannot write " + Quote(path_));
  text_.clear();
}

absl::Status PerfettoWriter::Finish() {
  for (Track& track : tracks_) {
    if (!track.batch.empty()) AddBatch(track);
  }
  text_ += "\n]}\n";
  Flush();
  file_ = {};
  return status_;
}

}  // namespace daglane::client
