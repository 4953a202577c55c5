#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "daemon/api/rpc_wrapper.h"
#include "daemon/api/service.h"
#include "daemon/node/local_part.h"
#include "daglane/internal/peer.grpc.pb.h"

namespace daglane::daemon {
namespace {

class PeerService final : public internal::Peer::Service {
 public:
  explicit PeerService(Registry& registry) : registry_(registry) {}

  grpc::Status Survey(grpc::ServerContext* context, const internal::Nothing* /*request*/,
                      internal::Inventory* inventory) override {
    return Handle(context, registry_, [&](const Caller& /*caller*/) {
      *inventory = registry_.TakeInventory();
      // This fails once the daemon is stopping.
      return registry_.FindSession("").status();
    });
  }

  grpc::Status RunPart(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<internal::Report, internal::Order>* stream) override {
    return Handle(context, registry_, [&](const Caller& caller) {
      internal::Order order;
      if (caller.reach != Reach::kThisNode || !stream->Read(&order) || !order.has_start())
        return BadArgument("only a daemon may run a part, and it must first send a layout.");
      ASSIGN_OR_RETURN(const SessionPtr session, registry_.FindSession(order.start().session()));
      // A write may wait for the network, which no thread that reports may do.
      BlockingQueue<internal::Report> reports;
      const std::jthread writer([&] {
        while (const std::optional<internal::Report> report = reports.Pop()) stream->Write(*report);
      });
      const absl::Cleanup finish = [&] { reports.Close(); };
      LocalPart part(registry_.resources(), session ? session->echo() : nullptr, nullptr,
                     [&](const internal::Report& report) { reports.Push(report); });
      do {
        part.Send(std::exchange(order, {}));
      } while (stream->Read(&order));
      return absl::OkStatus();
    });
  }

 private:
  Registry& registry_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakePeerService(Registry& registry) {
  return std::make_unique<PeerService>(registry);
}

}  // namespace daglane::daemon
