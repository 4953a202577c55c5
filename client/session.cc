#include "client/session.h"

#include "client/attach_client.h"
#include "client/published_backend.h"
#include "client/rpc/grpc_feeders.h"
#include "client/session_stream.h"
#include "core/base/cancellation.h"
#include "core/base/limits.h"
#include "core/value/error_value.h"

namespace daglane::client {
namespace {

Async<> ReleaseOverdueGates(std::shared_ptr<SubmissionOrder> order, ActorFeederPool& actors) {
  do {
    actors.FenceConcurrentActors();
    co_await Sleep(kGatePatience / 4);
  } while (order->ReleaseOverdue(Clock::now()));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(std::string_view address,
                                                       const CredentialFiles& credentials,
                                                       Logs logs) {
  ASSIGN_OR_RETURN(std::unique_ptr<ThreadPool> background, ThreadPool::Start("daglane-client", 1));
  std::unique_ptr<PrivateDaemon> daemon;
  if (address.empty()) {
    ASSIGN_OR_RETURN(daemon, PrivateDaemon::Start());
  }
  ASSIGN_OR_RETURN(
      DaemonStub rpc,
      DaemonStub::To(daemon ? "unix:" + daemon->socket_path() : std::string(address), credentials));
  std::shared_ptr<Session> session(
      new Session(std::move(daemon), std::move(rpc), std::move(background), logs));
  ASSIGN_OR_RETURN(const v1::OpenSessionResponse greeting, session->stream_->AwaitGreeting());
  session->id_ = greeting.session();
  session->node_ = greeting.node();
  session->rpc_.connection().NoteSession();
  absl::StatusOr<std::unique_ptr<AttachClient>> attached =
      AttachClient::Connect(session->background_.loop(), session->rpc_, greeting);
  if (absl::IsCancelled(attached.status())) return attached.status();
  if (!attached.ok()) return session;
  session->attach_client_ = *std::move(attached);
  session->stream_->WhenBroken(
      [loop = session->background_.loop(),
       &connector = session->attach_client_->connector()](const absl::Status& cause) {
        loop.Post([&connector, cause] { connector.OnDaemonSilent(ToErrorValue(cause)); });
      });
  return session;
}

Session::Session(std::unique_ptr<PrivateDaemon> daemon, DaemonStub rpc,
                 std::unique_ptr<ThreadPool> background, Logs logs)
    : daemon_(std::move(daemon)),
      rpc_(std::move(rpc)),
      background_(std::move(background)),
      printer_(logs == Logs::kPrinted ? std::make_shared<StderrWriter>(background_.loop())
                                      : nullptr),
      stream_(std::make_unique<SessionStream>(rpc_.connection(), printer_)),
      order_(std::make_shared<SubmissionOrder>([this, spawn = background_.spawner()] {
        spawn([this] { return ReleaseOverdueGates(order_, actor_feeders_); });
      })) {}

Session::~Session() {
  Close();
  background_.Stop();
}

std::optional<std::string> Session::NextLog() { return stream_->NextLines(); }

absl::StatusOr<std::shared_ptr<Feeder>> Session::FeederOf(const Target& actor,
                                                          bool is_owned) const {
  if (attach_client_ == nullptr) return FeedActor(rpc_, actor, order_);
  CallBackendOptions options = attach_client_->connector().OptionsFor(actor);
  options.order = order_;
  options.source = SourceOfCalls(rpc_.connection(), actor);
  options.outlives_caller = !is_owned;
  return FeedThroughConnection(Signature::OfActor(actor.name, actor.node), std::move(options));
}

absl::StatusOr<std::shared_ptr<Feeder>> Session::FeederOf(const Target& graph, Signature signature,
                                                          SubmissionOrder::Source::Options source) {
  if (attach_client_ != nullptr && graph.node == node_) {
    absl::StatusOr<std::shared_ptr<Feeder>> feeder = FeedThroughDaemon(
        signature, attach_client_->connector(), {graph, order_, source, background_.spawner()});
    // A stream needs fewer descriptors, and gives the error of a graph that has ended as a result.
    if (feeder.ok() || feeder.status() == CallCancelled()) return feeder;
  }
  return FeedGraph(rpc_, graph, std::move(signature), order_, std::move(source));
}

void Session::Close() {
  std::call_once(close_once_, [this] {
    if (daemon_ == nullptr) {
      actor_feeders_.Deliver(
          [this] { return CancellationScope::IsCancelled() || rpc_.IsUnresponsive(); });
    }
    bool is_frozen = false;
    const CancellationScope patience([&, end = Clock::now() + (3 * kExitGrace)] {
      // A private daemon that is merely slow must not be killed.
      is_frozen = rpc_.IsUnresponsive() && (daemon_ == nullptr || daemon_->IsStopped());
      return is_frozen || Clock::now() > end;
    });
    stream_->Close();
    if (is_frozen && daemon_ != nullptr) daemon_->Kill();
    daemon_.reset();
    if (printer_ != nullptr) printer_->Flush();
  });
}

}  // namespace daglane::client
