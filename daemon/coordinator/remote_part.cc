#include "daemon/coordinator/remote_part.h"

#include <optional>

#include "core/value/error_value.h"
#include "daemon/cluster/peer_methods.h"
#include "daemon/cluster/peer_upload.h"

namespace daglane::daemon {
namespace {

class RemotePart final : public Part {
 public:
  RemotePart(Peer peer, SessionPtr session, const ThreadPool& pool, Reporter report)
      : peer_(std::move(peer)),
        session_(std::move(session)),
        pool_(pool),
        report_(std::move(report)) {}

  void Send(internal::Order order) override {
    if (order.has_start()) {
      scope_.Spawn(Run(std::make_shared<internal::Order>(std::move(order))));
    } else if (has_started_) {
      // By the second order, the peer holds the files itself or wants them no more.
      if (!order.has_observe() && !order.has_limit()) upload_.reset();
      call_->writer()->Write(order);
    } else if (order.has_end()) {
      Abandon();
    }
  }

  void Close() override { has_started_ ? call_->writer()->WritesDone() : Abandon(); }

  Async<> Join() override {
    co_await finished_.Until([this] { return is_finished_; });
  }

 private:
  Async<> Run(std::shared_ptr<internal::Order> start) {
    const absl::Status started = co_await CatchExceptions(Start(std::move(start)));
    has_started_ = started.ok();
    if (!has_started_) Pass(FailureOf(ToErrorValue(started)));
    for (bool is_open = has_started_; is_open;) {
      absl::StatusOr<internal::Report> report = co_await call_->Read();
      is_open = report.ok();
      Pass(is_open ? *std::move(report) : LossOf(peer_.name(), ToUtf8(report.status().message())));
    }
    Finish();
  }

  Async<absl::Status> Start(std::shared_ptr<internal::Order> order) {
    internal::NodePlan& node_plan = *order->mutable_start();
    upload_.emplace(order);
    for (internal::NodePlan::Member& member : *node_plan.mutable_members()) {
      upload_->Add(*member.mutable_def());
      for (auto& entry : *member.mutable_install()->mutable_constants()) upload_->Add(entry.second);
    }
    CO_ASSIGN_OR_RETURN(*node_plan.mutable_files(),
                        co_await upload_->Send(peer_.connection, pool_));
    if (session_ != nullptr) {
      CO_ASSIGN_OR_RETURN(*node_plan.mutable_session(), co_await session_->ProxyOn(peer_));
    }
    call_.emplace(peer_.connection, rpc::kRunPart);
    // The order holds the constants, so copying it may take long.
    co_return co_await pool_.Run([order, writer = call_->writer()] {
      if (!std::in_range<int>(order->ByteSizeLong())) {
        return absl::ResourceExhaustedError(
            "the constants and constructors' arguments for one node exceed 2 GiB. Put some in "
            "files.");
      }
      writer->Write(*order);
      return absl::OkStatus();
    });
  }

  // For a part that has yet to send its first order.
  void Abandon() {
    scope_.Cancel();
    call_.reset();
    Finish();
  }

  void Finish() {
    upload_.reset();
    is_finished_ = true;
    finished_.NotifyAll();
  }

  // An error that has a `node` names that in its message. Any other is made to say where it was.
  void Pass(internal::Report report) const {
    if (report.has_failure() && report.failure().node().empty()) {
      absl::StrAppend(report.mutable_failure()->mutable_message(), " (on node ",
                      Printable(peer_.name()), ")");
      report.mutable_failure()->set_node(peer_.name());
    }
    report_(std::move(report));
  }

  const Peer peer_;
  const SessionPtr session_;
  const ThreadPool& pool_;
  const Reporter report_;
  std::optional<PeerUpload> upload_;
  std::optional<rpc::AsyncCall<internal::Order, internal::Report>> call_;
  // The first order is on its way.
  bool has_started_ = false;
  bool is_finished_ = false;
  AsyncCondition finished_;
  AsyncScope scope_;
};

}  // namespace

std::unique_ptr<Part> MakeRemotePart(Peer peer, SessionPtr session, const ThreadPool& pool,
                                     Reporter report) {
  return std::make_unique<RemotePart>(std::move(peer), std::move(session), pool, std::move(report));
}

}  // namespace daglane::daemon
