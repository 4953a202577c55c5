#include "daemon/inference/inference_service.h"

#include "client/rpc/daemon_stub.h"
#include "daemon/api/executor_service.h"
#include "daemon/api/health_service.h"
#include "daemon/inference/infer_call.h"
#include "daemon/inference/infer_messages.h"
#include "daemon/inference/tensor_codec.h"

namespace daglane::daemon {
namespace {

#define DAGLANE_INFERENCE_METHOD(name)                                                 \
  constexpr rpc::Method<inference::name##Request, inference::name##Response> k##name { \
    "/inference.GRPCInferenceService/" #name                                           \
  }

DAGLANE_INFERENCE_METHOD(ServerLive);
DAGLANE_INFERENCE_METHOD(ServerReady);
DAGLANE_INFERENCE_METHOD(ServerMetadata);
DAGLANE_INFERENCE_METHOD(ModelReady);
DAGLANE_INFERENCE_METHOD(ModelMetadata);
DAGLANE_INFERENCE_METHOD(ModelInfer);

#undef DAGLANE_INFERENCE_METHOD

constexpr const char* kModelStreamInferPath = "/inference.GRPCInferenceService/ModelStreamInfer";

Async<absl::StatusOr<inference::ServerLiveResponse>> ServerLive(
    inference::ServerLiveRequest /*request*/, Reach /*reach*/) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  co_return response;
}

Async<absl::StatusOr<inference::ServerReadyResponse>> ServerReady(
    Registry& registry, inference::ServerReadyRequest /*request*/, Reach /*reach*/) {
  inference::ServerReadyResponse response;
  response.set_ready(registry.gate()->CheckOpen().ok());
  co_return response;
}

Async<absl::StatusOr<inference::ServerMetadataResponse>> ServerMetadata(
    inference::ServerMetadataRequest /*request*/, Reach /*reach*/) {
  inference::ServerMetadataResponse response;
  response.set_name("daglane");
  response.set_version(kVersion);
  co_return response;
}

Async<absl::StatusOr<v1::DescribeResponse>> FindModel(Registry& registry, std::string name,
                                                      std::string version, Reach reach) {
  CO_ASSIGN_OR_RETURN(const uint32_t wanted, ParseVersion(name, version));
  v1::DescribeRequest request;
  request.set_name(name);
  CO_ASSIGN_OR_RETURN(v1::DescribeResponse found,
                      co_await DescribeSignature(registry, request, reach));
  CO_RETURN_IF_ERROR(CheckVersion(name, found.graph().version(), wanted));
  co_return found;
}

Async<absl::StatusOr<inference::ModelReadyResponse>> ModelReady(
    Registry& registry, inference::ModelReadyRequest request, Reach reach) {
  const std::optional<bool> is_serving = co_await IsServing(registry, request.name(), reach);
  inference::ModelReadyResponse response;
  response.set_ready(!request.name().empty() && is_serving.value_or(false));
  if (response.ready() && !request.version().empty()) {
    const absl::StatusOr<v1::DescribeResponse> found =
        co_await FindModel(registry, request.name(), request.version(), reach);
    response.set_ready(found.ok());
  }
  co_return response;
}

void DescribeTensor(const v1::PlannedValue& value,
                    inference::ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(value.name());
  tensor.set_datatype(DatatypeOf(value.dtype()));
  value.has_shape() ? tensor.mutable_shape()->CopyFrom(value.shape().dims())
                    : tensor.add_shape(kAnySize);
}

Async<absl::StatusOr<inference::ModelMetadataResponse>> ModelMetadata(
    Registry& registry, inference::ModelMetadataRequest request, Reach reach) {
  CO_ASSIGN_OR_RETURN(const v1::DescribeResponse found,
                      co_await FindModel(registry, request.name(), request.version(), reach));
  if (!found.has_plan()) co_return client::NotRestored("graph", request.name(), "");
  inference::ModelMetadataResponse response;
  response.set_name(request.name());
  response.add_versions(absl::StrCat(found.graph().version()));
  response.set_platform("daglane");
  for (const int input : found.plan().inputs())
    DescribeTensor(found.plan().values(input), *response.add_inputs());
  for (const int output : found.plan().outputs())
    DescribeTensor(found.plan().values(output), *response.add_outputs());
  co_return response;
}

}  // namespace

std::vector<RpcHandler> InferenceService(ControlDispatcher& dispatcher, Registry& registry) {
  const std::reference_wrapper state = registry;
  const auto routing = std::make_shared<RoutingContext>(registry, dispatcher.Spawner());
  return {
      OpenToExecutors(dispatcher.Unary(kServerLive, ServerLive)),
      OpenToExecutors(dispatcher.Unary(kServerReady, std::bind_front(ServerReady, state))),
      OpenToExecutors(dispatcher.Unary(kServerMetadata, ServerMetadata)),
      OpenToExecutors(dispatcher.Unary(kModelReady, std::bind_front(ModelReady, state))),
      OpenToExecutors(dispatcher.Unary(kModelMetadata, std::bind_front(ModelMetadata, state))),
      OpenToExecutors({kModelInfer.path, std::bind_front(ServeModelInfer, routing)}),
      OpenToExecutors({kModelStreamInferPath, std::bind_front(ServeModelStreamInfer, routing)}),
  };
}

}  // namespace daglane::daemon
