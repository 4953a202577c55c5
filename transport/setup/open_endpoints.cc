#include "transport/setup/open_endpoints.h"

#include "core/base/status.h"
#include "transport/definition_cache.h"
#include "transport/gpu_staging.h"
#include "transport/intra_process/channel.h"
#include "transport/shm/reader.h"
#include "transport/shm/writer.h"
#include "transport/tcp/reader.h"
#include "transport/tcp/writer.h"

namespace daglane {
namespace {

using Endpoint = internal::Wiring::Endpoint;

class Opener {
 public:
  Opener(std::vector<UniqueFd> fds, const EndpointContext& endpoint_context)
      : fds_(std::move(fds)), endpoint_context_(endpoint_context), gpu_(endpoint_context.gpu) {}

  absl::StatusOr<Endpoints> Open(const internal::Wiring& wiring) && {
    int64_t expected = 2L * (wiring.num_doorbells() + (wiring.has_shared_counters() ? 1 : 0));
    for (const Endpoint& endpoint : wiring.endpoints()) {
      for (const bool has : {endpoint.mapped(), endpoint.has_connection(), endpoint.linked()})
        expected += has ? 1 : 0;
    }
    if (std::ssize(fds_) != expected)
      return absl::InternalError("the wiring came with the wrong number of descriptors");

    if (wiring.has_shared_counters()) RETURN_IF_ERROR(OpenCounters(wiring));
    for (int i = 0; i < wiring.num_doorbells(); ++i) {
      const UniqueFd page = NextFd();
      ASSIGN_OR_RETURN(opened_.doorbells.emplace_back(), Doorbell::Open(page, NextFd()));
    }
    if (wiring.has_progress_thread())
      progress_group_ =
          std::make_shared<tcp::ProgressGroup>(opened_.doorbells.at(wiring.progress_thread()));
    for (const Endpoint& endpoint : wiring.endpoints()) {
      absl::Status status = IsInside(endpoint)      ? OpenInside(endpoint)
                            : endpoint.has_reader() ? OpenReader(endpoint)
                                                    : OpenWriter(endpoint);
      if (status.ok()) continue;
      if (endpoint.description().empty()) return status;
      return Within("cannot set up the channel of " + endpoint.description(), status);
    }
    if (progress_group_ != nullptr) RETURN_IF_ERROR(progress_group_->Start());
    return std::move(opened_);
  }

 private:
  static bool IsInside(const Endpoint& endpoint) {
    return endpoint.transport() == v1::TRANSPORT_INTRA_PROCESS;
  }

  static tcp::Flow FlowOf(const Endpoint& endpoint) {
    return endpoint.connection().from_client() ? tcp::Flow::kFree : tcp::Flow::kByCredit;
  }

  UniqueFd NextFd() { return std::move(fds_[next_fd_++]); }

  absl::Status OpenCounters(const internal::Wiring& wiring) {
    const internal::Wiring::SharedCounters& place = wiring.shared_counters();
    ASSIGN_OR_RETURN(account_.budget, ShmBudget::Open(fds_.back()));
    account_.id = place.account();
    ASSIGN_OR_RETURN(
        const std::shared_ptr<SharedCounters> shared_counters,
        SharedCounters::Open(fds_[fds_.size() - 2], {place.num_limits(), place.num_processes(),
                                                     place.num_channel_ends()}));
    opened_.recorder = std::make_unique<TraceRecorder>(
        shared_counters,
        place.has_process_counters() ? std::optional(place.process_counters()) : std::nullopt);
    for (uint32_t index = place.first_channel_end();
         const Endpoint& endpoint : wiring.endpoints()) {
      if (!IsInside(endpoint))
        opened_.channel_ends[endpoint.channel()] =
            place.has_process_counters() ? &shared_counters->channel_ends()[index++] : nullptr;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<shm::Writer>> OpenShmWriter(
      UniqueFd file, const google::protobuf::RepeatedField<int>& doorbells) {
    ASSIGN_OR_RETURN(auto segment,
                     shm::Segment::Open(std::move(file), shm::Segment::Role::kWriter, account_));
    std::vector<std::shared_ptr<Doorbell>> readers;
    for (const int doorbell : doorbells) readers.push_back(opened_.doorbells.at(doorbell));
    return shm::MakeWriter(std::move(segment), std::move(readers));
  }

  absl::StatusOr<std::unique_ptr<ChannelWriter>> OpenHostWriter(const Endpoint& endpoint) {
    if (!endpoint.has_connection()) return OpenShmWriter(NextFd(), endpoint.peers());
    const bool is_client = endpoint.connection().from_client();
    ASSIGN_OR_RETURN(
        std::unique_ptr<tcp::Socket> socket,
        tcp::Socket::Open(NextFd(), endpoint.connection().tls_key(), tcp::Socket::Role::kClient));
    return tcp::MakeWriter(std::move(socket),
                           {.depth = endpoint.depth(),
                            .flow = FlowOf(endpoint),
                            .keep = is_client ? tcp::Keep::kUnshared : tcp::Keep::kOwned,
                            .owner = opened_.doorbells.at(endpoint.peers(0))},
                           progress_group_);
  }

  absl::StatusOr<std::unique_ptr<ChannelReader>> OpenHostReader(const Endpoint& endpoint) {
    UniqueFd file = NextFd();
    const auto& readers = endpoint.connection().readers();
    std::unique_ptr<shm::Writer> landing;
    if (endpoint.has_connection()) {
      ASSIGN_OR_RETURN(UniqueFd copy, DuplicateFd(file.get()));
      ASSIGN_OR_RETURN(landing, OpenShmWriter(std::move(copy), readers));
    }
    ASSIGN_OR_RETURN(auto segment,
                     shm::Segment::Open(std::move(file), shm::Segment::Role::kReader));
    std::unique_ptr<ChannelReader> reader = shm::MakeReader(
        std::move(segment), endpoint.reader(), opened_.doorbells.at(endpoint.peers(0)));
    if (landing == nullptr) return reader;
    ASSIGN_OR_RETURN(
        std::unique_ptr<tcp::Socket> socket,
        tcp::Socket::Open(NextFd(), endpoint.connection().tls_key(), tcp::Socket::Role::kServer));
    opened_.sockets.push_back(socket->fd());
    return tcp::MakeReader(
        std::move(socket), std::move(landing), std::move(reader),
        {.depth = endpoint.depth(),
         .flow = FlowOf(endpoint),
         .sole_reader = readers.size() == 1 ? opened_.doorbells.at(readers[0]) : nullptr},
        progress_group_);
  }

  absl::Status OpenInside(const Endpoint& endpoint) {
    // An actor finishes one execution before it starts the next, so one value is enough.
    IntraProcessChannel channel = MakeIntraProcessChannel(/*num_readers=*/1, /*depth=*/1);
    if (gpu_ != nullptr) channel.writer = SettlingOnGpu(*gpu_, std::move(channel.writer));
    opened_.writers[endpoint.channel()] = std::move(channel.writer);
    AddReader(endpoint, std::move(channel.readers[0]));
    return absl::OkStatus();
  }

  absl::Status OpenWriter(const Endpoint& endpoint) {
    ASSIGN_OR_RETURN(std::unique_ptr<ChannelWriter> writer, OpenHostWriter(endpoint));
    writer = OmittingDefinitions(std::move(writer));
    if (HasTensorPath(endpoint.transport())) {
      ASSIGN_OR_RETURN(std::unique_ptr<TensorSender> sender,
                       endpoint.transport() == v1::TRANSPORT_CUDA_IPC
                           ? gpu_->OpenIpcSender(RouteOf(endpoint))
                           : CommunicatorOf(endpoint).OpenSender(RouteOf(endpoint)));
      opened_.paths.push_back(sender.get());
      writer = MakeSplitWriter(std::move(writer), std::move(sender));
    } else if (gpu_ != nullptr) {
      writer = LeavingGpu(*gpu_, std::move(writer));
    }
    opened_.writers[endpoint.channel()] = std::move(writer);
    return absl::OkStatus();
  }

  absl::Status OpenReader(const Endpoint& endpoint) {
    ASSIGN_OR_RETURN(std::unique_ptr<ChannelReader> reader, OpenHostReader(endpoint));
    reader = RestoringDefinitions(std::move(reader));
    if (HasTensorPath(endpoint.transport())) {
      ASSIGN_OR_RETURN(std::unique_ptr<TensorReceiver> receiver,
                       endpoint.transport() == v1::TRANSPORT_CUDA_IPC
                           ? gpu_->OpenIpcReceiver(RouteOf(endpoint))
                           : CommunicatorOf(endpoint).OpenReceiver(RouteOf(endpoint)));
      opened_.paths.push_back(receiver.get());
      reader = MakeSplitReader(std::move(reader), std::move(receiver), endpoint.description());
    }
    AddReader(endpoint, std::move(reader));
    return absl::OkStatus();
  }

  void AddReader(const Endpoint& endpoint, std::unique_ptr<ChannelReader> reader) {
    if (gpu_ != nullptr)
      reader = MovingTo(*gpu_, std::move(reader), endpoint.device(), endpoint.description());
    opened_.readers[endpoint.channel()] = std::move(reader);
  }

  Route RouteOf(const Endpoint& endpoint) {
    return {.depth = endpoint.depth(),
            .slot_bytes = static_cast<size_t>(endpoint.slot_bytes()),
            .link = endpoint.linked() ? ControlSocket(NextFd()) : ControlSocket(),
            .peer_rank = endpoint.peer_rank()};
  }

  Communicator& CommunicatorOf(const Endpoint& endpoint) const {
    return *endpoint_context_.communicators.at(endpoint.communicator());
  }

  std::vector<UniqueFd> fds_;
  size_t next_fd_ = 0;
  const EndpointContext& endpoint_context_;
  Gpu* gpu_;
  Account account_;
  Endpoints opened_;
  std::shared_ptr<tcp::ProgressGroup> progress_group_;
};

}  // namespace

bool HasTensorPath(v1::Transport transport) {
  return transport == v1::TRANSPORT_CUDA_IPC || transport == v1::TRANSPORT_NCCL ||
         transport == v1::TRANSPORT_SUPPLIED;
}

absl::Status Endpoints::Connect() const {
  for (TensorPathEnd* path : paths) RETURN_IF_ERROR(path->Connect());
  return absl::OkStatus();
}

ChannelProbe Endpoints::ProbeOf(int channel, Position::Kind kind) const {
  const auto found = channel_ends.find(channel);
  return found == channel_ends.end() ? ChannelProbe()
                                     : ChannelProbe{{kind, channel}, found->second};
}

absl::StatusOr<Endpoints> OpenEndpoints(const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                        const EndpointContext& endpoint_context) {
  return Opener(std::move(fds), endpoint_context).Open(wiring);
}

}  // namespace daglane
