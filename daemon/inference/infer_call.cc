#include "daemon/inference/infer_call.h"

#include <map>
#include <ranges>

#include "daemon/inference/infer_messages.h"

namespace daglane::daemon {
namespace {

// A request is open until its last response has been written, and a step is granted once its own
// has. So a client that does not read holds no more than the graph's limits allow. No callback runs
// with the mutex held.
class InferCall : public std::enable_shared_from_this<InferCall> {
 public:
  InferCall(const std::shared_ptr<const RoutingContext>& routing, ServerCallPtr call,
            bool is_stream)
      : call_(std::move(call)),
        router_(std::make_shared<RequestRouter>(routing, call_->reach())),
        is_stream_(is_stream) {}

  void Begin() {
    // This keeps it alive for as long as the call lasts.
    call_->WhenOver([self = shared_from_this()] { self->StopAll(); });
    ReadNext();
  }

 private:
  struct Exchange {
    uint64_t number;
    ResponseForm form;
    // Null if the request was not understood.
    std::weak_ptr<PendingRequest> request;
    // It has had its error, and its other responses are dropped.
    bool has_failed = false;
  };
  using ExchangePtr = std::shared_ptr<Exchange>;

  void ReadNext() {
    call_->Read<inference::ModelInferRequest>(Weakly(this, &InferCall::OnRequest));
  }

  void OnRequest(std::optional<inference::ModelInferRequest> message) {
    if (!message)
      return is_stream_ ? EndRequests() : call_->Finish(BadArgument("the call has no request."));
    const auto exchange = std::make_shared<Exchange>(++num_requests_, ResponseForm::Of(*message));
    absl::StatusOr<v1::ExecuteRequest> converted = ToExecuteRequest(*std::move(message));
    if (!converted.ok()) {
      if (!is_stream_) return call_->Finish(converted.status());
      return WriteError(*exchange, converted.status(), Weakly(this, &InferCall::ReadNext));
    }
    converted->set_id(exchange->number);
    converted->set_unordered(is_stream_);
    converted->set_wants_steps(is_stream_);
    const auto request =
        std::make_shared<PendingRequest>(*std::move(converted), Value(), is_stream_, client_,
                                         Weakly(this, &InferCall::OnAnswer, exchange));
    exchange->request = request;
    absl::ReleasableMutexLock lock(mutex_);
    open_[exchange->number] = request;
    if (is_over_) request->RequestStop(PendingRequest::Stop::kAlways);
    lock.Release();
    router_->Start(request, Weakly(this, &InferCall::OnStarted));
  }

  void OnStarted(size_t useful_overlap) {
    if (!is_stream_) return;
    absl::ReleasableMutexLock lock(mutex_);
    if (open_.size() > useful_overlap) {
      read_again_at_ = useful_overlap;
      return;
    }
    lock.Release();
    ReadNext();
  }

  // One thread at a time calls it for each request.
  void OnAnswer(const ExchangePtr& exchange, PendingRequest::Answer answer) {
    const bool is_step = answer.response.is_step();
    const bool ends_steps = answer.response.ends_steps();
    absl::StatusOr<inference::ModelInferResponse> response =
        ToInferResponse(std::move(answer.response), exchange->form);
    if (!is_stream_) {
      Close(exchange);
      return response.ok() ? call_->FinishWith(*response) : call_->Finish(response.status());
    }

    Callback on_written =
        Weakly(this, is_step ? &InferCall::GrantStep : &InferCall::Close, exchange);
    if (exchange->has_failed || (response.ok() && ends_steps && !exchange->form.marks_end))
      return on_written();
    if (response.ok()) return Write(*std::move(response), !is_step, {}, std::move(on_written));
    exchange->has_failed = true;
    if (const RequestPtr request = exchange->request.lock(); request != nullptr && is_step)
      request->RequestStop(PendingRequest::Stop::kAlways);
    WriteError(*exchange, response.status(), std::move(on_written));
  }

  void WriteError(const Exchange& exchange, const absl::Status& error, Callback on_written) const {
    Write(exchange.form.Empty(), /*is_final=*/true, ToUtf8(error.message()), std::move(on_written));
  }

  void Write(inference::ModelInferResponse response, bool is_final, std::string_view error,
             Callback on_written) const {
    inference::ModelStreamInferResponse message;
    (*response.mutable_parameters())["triton_final_response"].set_bool_param(is_final);
    *message.mutable_infer_response() = std::move(response);
    message.set_error_message(error);
    call_->Write(message, std::move(on_written));
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static)
  void GrantStep(const ExchangePtr& exchange) {
    if (const RequestPtr request = exchange->request.lock()) request->Grant(1);
  }

  void Close(const ExchangePtr& exchange) {
    absl::ReleasableMutexLock lock(mutex_);
    open_.erase(exchange->number);
    const bool reads = read_again_at_ && open_.size() <= *read_again_at_;
    if (reads) read_again_at_.reset();
    const bool finishes = has_last_request_ && open_.empty();
    lock.Release();
    if (reads) ReadNext();
    if (finishes) call_->Finish(absl::OkStatus());
  }

  void EndRequests() {
    absl::ReleasableMutexLock lock(mutex_);
    has_last_request_ = true;
    if (!open_.empty()) return;
    lock.Release();
    call_->Finish(absl::OkStatus());
  }

  void StopAll() {
    const absl::MutexLock lock(mutex_);
    is_over_ = true;
    for (const RequestPtr& request : std::views::values(open_))
      request->RequestStop(PendingRequest::Stop::kAlways);
  }

  const ServerCallPtr call_;
  const std::shared_ptr<RequestRouter> router_;
  const bool is_stream_;
  const uint64_t client_ = ExecutionQueue::NewClientId();
  // Only the chain of reads uses it.
  uint64_t num_requests_ = 0;

  absl::Mutex mutex_;
  std::map<uint64_t, RequestPtr> open_ ABSL_GUARDED_BY(mutex_);
  // While reading is paused, the number of open requests at which it goes on.
  std::optional<size_t> read_again_at_ ABSL_GUARDED_BY(mutex_);
  bool has_last_request_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void ServeModelInfer(const std::shared_ptr<const RoutingContext>& routing,
                     const ServerCallPtr& call) {
  std::make_shared<InferCall>(routing, call, /*is_stream=*/false)->Begin();
}

void ServeModelStreamInfer(const std::shared_ptr<const RoutingContext>& routing,
                           const ServerCallPtr& call) {
  std::make_shared<InferCall>(routing, call, /*is_stream=*/true)->Begin();
}

}  // namespace daglane::daemon
