#include "worker/program/fold.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "core/value/wire_codec.h"
#include "transport/gpu_staging.h"

namespace daglane::worker {
namespace {

class Fold {
 public:
  Fold(const v1::PlannedTask& planned, std::unique_ptr<Reducer> reducer, Gpu* gpu)
      : planned_(planned.fold()),
        keeps_state_(planned.op() == "accumulate"),
        reducer_(std::move(reducer)),
        gpu_(gpu) {}

  Value Run(std::span<Value> args) {
    const std::string* culprit = nullptr;
    Value result = CatchErrors([&] {
      Value update;
      for (int i = 0; i < planned_.sources_size(); ++i) {
        const v1::Fold::Source& source = planned_.sources(i);
        culprit = &source.label();
        Value next = OnHost(std::move(args[i]));
        if (source.has_rank()) next = reducer_->Lift(source.rank(), std::move(next));
        update = i == 0 ? std::move(next) : reducer_->Reduce(std::move(update), std::move(next));
      }
      if (planned_.sources_size() > 1) culprit = nullptr;
      return planned_.is_root() ? Accumulate(std::move(update)) : update;
    });
    if (!IsError(result)) return result;
    ErrorInfo failure = UnpackError(result);
    failure.code = ErrorCode::kTaskFailed;
    failure.message =
        absl::StrCat("the reducer ", Quote(planned_.reducer().name()), " cannot ",
                     culprit != nullptr ? "take " + *culprit : "accumulate", ": ", failure.message);
    return PackError(failure);
  }

 private:
  Value OnHost(Value value) const {
    if (gpu_ == nullptr) return value;
    return detail::Checked(
        ValueOrError(MoveTo(*gpu_, std::move(value), v1::TransportHint::DEVICE_CPU)).Detach());
  }

  // The reducer gets a second reference to the state, so it cannot change that in place.
  Value Accumulate(Value update) {
    Value next =
        Settle(reducer_->Accumulate(state_ ? *state_ : reducer_->Initial(), std::move(update)));
    if (!keeps_state_) return reducer_->Finish(std::move(next));
    Value output = reducer_->Finish(next);
    state_ = std::move(next);
    return output;
  }

  const v1::Fold planned_;
  const bool keeps_state_;
  const std::unique_ptr<Reducer> reducer_;
  Gpu* const gpu_;
  std::optional<Value> state_;
};

}  // namespace

absl::StatusOr<Method> MakeFold(const v1::PlannedTask& planned, Actor& actor, Gpu* gpu) {
  ReducerRegistry registry;
  for (ReducerFactory& factory : actor.Reducers())
    RETURN_IF_ERROR(registry.Add(std::move(factory)));
  const v1::ReducerSpec& spec = planned.fold().reducer();
  ASSIGN_OR_RETURN(const Value params, FromProto(spec.params()));
  ASSIGN_OR_RETURN(std::unique_ptr<Reducer> reducer,
                   registry.Build(spec.type_hash(), spec.name(), params));
  return
      [fold = std::make_shared<Fold>(planned, std::move(reducer), gpu)](const daglane_call& call) {
        return fold->Run({reinterpret_cast<Value*>(call.args), call.num_positional});
      };
}

}  // namespace daglane::worker
