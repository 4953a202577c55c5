// A server of the Open Inference Protocol that gives back its input at once, and so shows what a
// client can do alone: `inference_echo ADDRESS`.
#include <grpcpp/grpcpp.h>

#include "inference/inference.grpc.pb.h"

namespace {

class Echo final : public inference::GRPCInferenceService::Service {
  grpc::Status ModelReady(grpc::ServerContext* /*context*/,
                          const inference::ModelReadyRequest* /*request*/,
                          inference::ModelReadyResponse* response) override {
    response->set_ready(true);
    return grpc::Status::OK;
  }

  grpc::Status ModelInfer(grpc::ServerContext* /*context*/,
                          const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    auto& output = *response->add_outputs();
    output.set_name("y");
    output.set_datatype(request->inputs(0).datatype());
    *output.mutable_shape() = request->inputs(0).shape();
    response->add_raw_output_contents(request->raw_input_contents(0));
    return grpc::Status::OK;
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  Echo echo;
  grpc::ServerBuilder()
      .AddListeningPort(argv[1], grpc::InsecureServerCredentials())
      .RegisterService(&echo)
      .BuildAndStart()
      ->Wait();
}
