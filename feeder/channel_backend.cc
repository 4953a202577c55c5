#include "feeder/channel_backend.h"

#include <algorithm>

#include "absl/log/check.h"
#include "core/base/status.h"
#include "core/value/error_value.h"
#include "core/value/ticketed_value.h"
#include "feeder/stream_backend.h"

namespace daglane::client {
namespace {

// For a plain graph, each of whose channels has the executions' values in order.
class ChannelBackend final : public FeederBackend {
 public:
  ChannelBackend(const v1::Plan& plan, Endpoints endpoints, ChannelBackendOptions options)
      : channels_(plan, std::move(endpoints), std::move(options)),
        taken_(channels_.num_outputs()),
        missing_(channels_.num_outputs()) {
    // The ranks join in a turn of their own.
    if (!plan.communicators().empty()) CHECK(channels_.Signal(channels_.source().Join().ToValue()));
  }

  Pace pace() const override { return Pace::kQuick; }
  std::span<const int> sockets() const override { return channels_.sockets(); }

  bool CanSend() override { return channels_.Writable(); }

  void Send(std::span<Value> values, const Submission& submission) override {
    const bool is_plain = submission.ticket == nullptr && channels_.source().SubmitWithoutTicket();
    channels_.Write(sent_++, values, is_plain ? Value() : NextTicket(submission.ticket),
                    submission.deadline);
  }

  void Cancel(uint64_t request) override { channels_.Cancel(request); }

  Value Borrow(size_t input, DType dtype, Dims shape) override {
    return channels_.Borrow(input, dtype, shape);
  }

  bool Arrived(size_t output) const override { return channels_.Readable(output); }

  Value Take(size_t output, ResultTag& /*tag*/) override {
    const uint64_t execution = taken_[output]++;
    const int64_t start = channels_.recorder().BeginStep();
    Value value = channels_.Read(output);
    channels_.NoteRead(output, execution, start);
    if (HasTicket(value)) [[unlikely]] {
      TakeTicket(value);
    }
    if (IsError(value)) [[unlikely]] {
      channels_.counters().CountFailedOutput();
    }
    if (execution == finished_ && --missing_ == 0) {
      channels_.counters().Finish(execution);
      channels_.source().NoteIdle(++finished_);
      missing_ = std::ranges::count(taken_, finished_);
    }
    return value;
  }

 private:
  // Null if the execution has no precedents, or there is no memory for its ticket.
  Value NextTicket(const Ticket* given) {
    const Ticket ticket = channels_.NextTicket(given);
    if (ticket.precedents.empty()) return {};
    Value encoded = CatchErrors([&] { return ticket.ToValue(); });
    return IsError(encoded) ? Value() : encoded;
  }

  GraphChannels channels_;
  uint64_t sent_ = 0;
  // By output.
  std::vector<uint64_t> taken_;
  uint64_t finished_ = 0;
  // How many outputs the oldest unfinished execution lacks.
  size_t missing_;
};

std::unique_ptr<FeederBackend> BackendFor(const v1::Plan& plan, Endpoints endpoints,
                                          ChannelBackendOptions options) {
  if (!plan.is_serving())
    return std::make_unique<ChannelBackend>(plan, std::move(endpoints), std::move(options));
  std::shared_ptr<Doorbell> doorbell = endpoints.doorbells.at(0);
  auto executions =
      std::make_unique<ServingBackend>(plan, std::move(endpoints), std::move(options));
  if (!plan.has_steps()) return executions;
  return std::make_unique<StreamBackend>(plan, std::move(executions), std::move(doorbell));
}

}  // namespace

SubmissionOrder::Source::Options SourceOf(const v1::Plan& plan, SubmissionOrder::Route route) {
  return {.route = route,
          .order = plan.options().order(),
          .has_ranks = !plan.communicators().empty(),
          .is_serving = plan.is_serving(),
          .has_replicas = std::ranges::any_of(plan.actors(), &v1::Placement::has_replica)};
}

absl::Status FeedThroughChannels(Signature signature, const v1::Plan& plan,
                                 const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                 ChannelBackendOptions options, std::shared_ptr<Feeder>& feeder) {
  ASSIGN_OR_RETURN(Endpoints endpoints, OpenEndpoints(wiring, std::move(fds)));
  std::shared_ptr<Doorbell> doorbell = endpoints.doorbells.at(0);
  auto backend = BackendFor(plan, std::move(endpoints), std::move(options));
  if (feeder != nullptr) return feeder->Resume(std::move(backend));
  ASSIGN_OR_RETURN(feeder,
                   Feeder::Create(std::move(signature), std::move(backend), std::move(doorbell)));
  return absl::OkStatus();
}

}  // namespace daglane::client
