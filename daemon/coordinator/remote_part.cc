#include "daemon/coordinator/remote_part.h"

#include <atomic>
#include <optional>
#include <thread>

#include "absl/strings/match.h"
#include "client/rpc/file_upload.h"
#include "client/rpc/grpc_stream.h"
#include "core/base/blocking_queue.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "daglane/internal/peer.grpc.pb.h"

namespace daglane::daemon {
namespace {

using PartStream = client::GrpcStream<internal::Order, internal::Report>;

class RemotePart final : public Part {
 public:
  RemotePart(Peer peer, SessionPtr session, Reporter report)
      : peer_(std::move(peer)),
        session_(std::move(session)),
        report_(std::move(report)),
        thread_(&RemotePart::Run, this) {}

  ~RemotePart() override {
    Close();
    Join();
  }

  void Send(internal::Order order) override {
    if (order.has_end()) ended_ = true;
    orders_.Push(std::move(order));
  }

  void Close() override {
    ended_ = true;
    orders_.Close();
  }

  void Join() override {
    std::call_once(joined_, [this] { thread_.join(); });
  }

 private:
  void Run() {
    absl::Status status;
    try {
      status = SendOrders();
    } catch (const std::exception& error) {
      status = absl::ResourceExhaustedError(error.what());
    }
    if (!status.ok()) Pass(FailureOf(ToErrorValue(status)));
  }

  absl::Status SendOrders() {
    std::optional<internal::Order> order = orders_.Pop();
    if (!order || ended_) return absl::OkStatus();
    std::optional<client::FileUpload> upload(std::in_place);
    RETURN_IF_ERROR(Prepare(*order->mutable_start(), *upload));
    if (!std::in_range<int>(order->ByteSizeLong())) {
      return absl::ResourceExhaustedError(
          "the constants and constructors' arguments for one node exceed 2 GiB. Put some in "
          "files.");
    }
    PartStream stream(peer_.connection, [this](grpc::ClientContext* context) {
      return internal::Peer::Stub(peer_.connection.channel()).RunPart(context);
    });
    const std::jthread listener([&] {
      for (internal::Report report; stream.Read(&report);) Pass(std::move(report));
      report_(LossOf(peer_.name(), ToUtf8(stream.Finish().message())));
    });
    while (order) {
      stream.Write(*std::exchange(order, std::nullopt));
      order = orders_.Pop();
      // By the second order, the peer holds the files itself or wants them no more.
      upload.reset();
    }
    stream.End();
    return absl::OkStatus();
  }

  absl::Status Prepare(internal::NodePlan& node_plan, client::FileUpload& upload) {
    for (internal::NodePlan::Member& member : *node_plan.mutable_members()) {
      upload.Add(*member.mutable_def());
      for (auto& entry : *member.mutable_install()->mutable_constants()) upload.Add(entry.second);
    }
    ASSIGN_OR_RETURN(*node_plan.mutable_files(),
                     upload.Send(peer_.rpc(), [this] { return ended_.load(); }));
    if (session_ == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(*node_plan.mutable_session(), session_->ProxyOn(peer_));
    return absl::OkStatus();
  }

  // Makes sure that a failure says where it was.
  void Pass(internal::Report report) const {
    const std::string& message = report.failure().message();
    if (report.has_failure() && !absl::StrContains(message, "node " + Printable(peer_.name())) &&
        !absl::StrContains(message, "node " + Quote(peer_.name()))) {
      absl::StrAppend(report.mutable_failure()->mutable_message(), " (on node ",
                      Printable(peer_.name()), ")");
    }
    report_(report);
  }

  const Peer peer_;
  const SessionPtr session_;
  const Reporter report_;
  BlockingQueue<internal::Order> orders_;
  std::atomic<bool> ended_ = false;
  std::once_flag joined_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Part> MakeRemotePart(Peer peer, SessionPtr session, Reporter report) {
  return std::make_unique<RemotePart>(std::move(peer), std::move(session), std::move(report));
}

}  // namespace daglane::daemon
