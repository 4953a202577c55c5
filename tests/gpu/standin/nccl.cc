// A stand-in for NCCL. See standin.h. Its rules:
//
// - A communicator must be non-blocking. Work reaches the stream only once the caller has polled,
//   and for two ranks' first transfer, only once both have asked for it.
// - A send holds its stream until it is matched, however small, and for ever if the peer dies.
// - A mismatched count or type, two ranks that wait for each other, and two ranks on one GPU are
//   asynchronous errors, and the stream stays held until the communicator is aborted.
// - A collective is a transfer between each two ranks, so it waits for all, and one that differs in
//   kind or size is an error.
// - All of a process's transfers must be on one stream.
// - An aborted send still lets its receive finish, with junk unless it is of a few bytes.
// - Ranks of different versions, or on MIG instances of one card, cannot join. A copy of this
//   library has the version in the file beside it whose name ends in ".version", if any.
// - Once a rank's process has ended, the others have an asynchronous error.
#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <cstring>
#include <fstream>
#include <functional>
#include <utility>
#include <vector>

#include "tests/gpu/standin/nccl_reduce.h"
#include "tests/gpu/standin/standin.h"

namespace daglane::standin {
namespace {

constexpr int kMostRanks = 8;
constexpr int kCollective = 1 << 24;

// From one rank to another.
struct Lane {
  // A bit for each end.
  std::atomic<int> connected;
  std::atomic<uint64_t> offered;
  std::atomic<uint64_t> matched;
  size_t count;
  int kind;
  std::atomic<bool> full;
  std::array<char, 1 << 20> chunk;
  // The start of each send that was aborted, and how many of those have been received.
  std::array<std::array<char, 8>, 256> aborted;
  std::atomic<size_t> num_aborted;
  size_t num_aborted_received;
};

struct World {
  std::atomic<int> joined;
  std::atomic<ncclResult_t> error;
  std::array<size_t, kMostRanks> gpus;
  std::array<int, kMostRanks> versions;
  std::array<int, kMostRanks> pids;
  // The Code of the lone transfer that each rank waits to have matched, or 0.
  std::array<std::atomic<int>, kMostRanks> stuck;
  std::array<std::array<Lane, kMostRanks>, kMostRanks> lanes;
};

int Code(bool sends, int peer) { return 1 + (2 * peer) + (sends ? 1 : 0); }

struct Transfer {
  // Does what it can without waiting, and says whether it has finished.
  bool Advance(World& world, int rank, bool alone) {
    Lane& lane = LaneIn(world, rank);
    if (!sends && lane.num_aborted > lane.num_aborted_received && !lane.full) {
      const auto& start = lane.aborted.at(lane.num_aborted_received++);
      if (count <= start.size()) std::memcpy(Memory(0, count), start.data(), count);
      return true;
    }
    if (!matched && !Match(world, rank, alone)) return false;
    while (!finished && lane.full != sends) {
      const size_t size = std::min(count - done, lane.chunk.size());
      void* memory = Memory(done, size);
      sends ? std::memcpy(lane.chunk.data(), memory, size)
            : std::memcpy(memory, lane.chunk.data(), size);
      lane.full = sends;
      finished = (done += size) == count;
    }
    return finished && (!sends || !lane.full);
  }

  void Abort(World& world, int rank) const {
    if (!sends || finished) return;
    Lane& lane = LaneIn(world, rank);
    auto& start = lane.aborted.at(lane.num_aborted);
    if (count <= start.size()) std::memcpy(start.data(), Memory(0, count), count);
    ++lane.num_aborted;
  }

  void* Memory(size_t offset, size_t size) const {
    return kind >= kCollective && !sends ? buffer + offset
                                         : StandinHostAddress(buffer + offset, size);
  }

  bool Match(World& world, int rank, bool alone) {
    Lane& lane = LaneIn(world, rank);
    if (!std::exchange(begun, true)) {
      if (alone) world.stuck[rank] = Code(sends, peer);
      if (sends) {
        lane.count = count;
        lane.kind = kind;
        ++lane.offered;
      }
    }
    const bool mirrored = alone && world.stuck[peer] == Code(sends, rank);
    matched = sends == (lane.matched == lane.offered);
    if (matched ? !sends && (lane.count != count || lane.kind != kind) : mirrored) {
      world.error = ncclInvalidUsage;
      return matched = false;
    }
    if (matched) world.stuck[rank] = 0;
    if (matched && !sends) ++lane.matched;
    return matched;
  }

  Lane& LaneIn(World& world, int rank) const {
    return sends ? world.lanes[rank][peer] : world.lanes[peer][rank];
  }

  bool sends;
  char* buffer;
  size_t count;
  // Its type, or for part of a collective, all that the ranks must agree on. Those arrive in host
  // memory.
  int kind;
  int peer;
  bool begun = false;
  bool matched = false;
  bool finished = false;
  size_t done = 0;
};

std::atomic<CUstream> the_stream = nullptr;
thread_local int group_depth = 0;

size_t IdentifyGpu(CUdevice device) {
  CUuuid uuid{};
  if (std::getenv("STANDIN_MIG") == nullptr) cuDeviceGetUuid(&uuid, device);
  const char* host = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(std::string(uuid.bytes, sizeof uuid.bytes) + (host ? host : ""));
}

// A real process closes them early in an exit that may take seconds. With "slow_exit", a test
// stops a process to stand for that.
bool HasClosedItsSockets(int pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  return status.empty() || status.find(") Z ") != std::string::npos ||
         (HasFault("slow_exit") && status.find(") T ") != std::string::npos);
}

}  // namespace
}  // namespace daglane::standin

namespace standin = daglane::standin;

// NOLINTNEXTLINE(readability-identifier-naming)
struct ncclComm {
  ncclResult_t Post(standin::Transfer transfer, CUstream stream) {
    CUstream first = nullptr;
    if (!standin::the_stream.compare_exchange_strong(first, stream) && first != stream)
      return ncclInvalidUsage;
    if (!ready || (!pending.empty() && standin::group_depth == 0)) return ncclInvalidUsage;
    if (transfer.peer < 0 || transfer.peer >= size || transfer.peer == rank)
      return ncclInvalidArgument;
    // It knows the size of no other.
    if (transfer.kind > ncclUint8 && transfer.kind < standin::kCollective)
      return ncclInvalidArgument;
    transfer.LaneIn(*world, rank).connected |= transfer.sends ? 1 : 2;
    pending.push_back(transfer);
    return standin::group_depth == 0 ? ncclInProgress : ncclSuccess;
  }

  // Sends each other rank `bytes` of `in`, from its rank times `stride`. Then `finish` gets what
  // each rank, this one too, had for this one.
  ncclResult_t Exchange(int kind, const void* in, size_t stride, size_t bytes, CUstream stream,
                        std::function<void(const char*)> finish) {
    const auto parts = std::make_shared<std::vector<char>>(size * bytes);
    char* source = static_cast<char*>(const_cast<void*>(in));
    ncclResult_t result = pending.empty() ? ncclGroupStart() : ncclInvalidUsage;
    for (int peer = 0; peer < size && result == ncclSuccess; ++peer) {
      if (peer == rank) continue;
      result =
          Post({true, source + (peer * stride), bytes, standin::kCollective + kind, peer}, stream);
      if (result == ncclSuccess)
        result = Post({false, &(*parts)[peer * bytes], bytes, standin::kCollective + kind, peer},
                      stream);
    }
    afterwards = [=, own = rank, finish = std::move(finish)] {
      std::memcpy(&(*parts)[own * bytes], StandinHostAddress(source + (own * stride), bytes),
                  bytes);
      if (standin::HasFault("blank_collectives")) std::ranges::fill(*parts, 0);
      finish(parts->data());
    };
    return result == ncclSuccess ? ncclGroupEnd() : result;
  }

  ncclResult_t Reduce(bool scatters, const void* in, void* out, size_t count, ncclDataType_t type,
                      ncclRedOp_t op, CUstream stream) {
    const std::optional<daglane::DType> dtype = standin::DTypeOf(type);
    if (!dtype || op > ncclAvg) return ncclInvalidArgument;
    const size_t bytes = count * daglane::SizeOf(*dtype);
    return Exchange((scatters ? 1 << 16 : 2 << 16) + (type << 8) + op, in, scatters ? bytes : 0,
                    bytes, stream, [=, ranks = size](const char* parts) {
                      standin::Reduce(op, *dtype, parts, ranks, count,
                                      StandinHostAddress(out, bytes));
                    });
  }

  ncclResult_t Poll() {
    if (world->error != ncclSuccess) return world->error;
    if (!ready) {
      if (world->joined < size) return ncclInProgress;
      const auto gpus = world->gpus.begin();
      if (std::count(gpus, gpus + size, gpus[rank]) > 1) return world->error = ncclInvalidUsage;
      if (std::count(world->versions.begin(), world->versions.end(), world->versions[0]) != size)
        return world->error = ncclInvalidUsage;
      ready = true;
    }
    if (std::any_of(world->pids.begin(), world->pids.begin() + size, standin::HasClosedItsSockets))
      return ncclRemoteError;
    if (pending.empty()) return ncclSuccess;
    for (const standin::Transfer& each : pending) {
      if (each.LaneIn(*world, rank).connected != 3) return ncclInProgress;
    }
    const bool swaps =
        standin::HasFault("swapped_receives") && pending.size() == 1 && !pending[0].sends;
    if (swaps && held.empty()) return held.swap(pending), ncclSuccess;
    const ncclResult_t launched = Launch(std::exchange(pending, {}));
    return swaps ? Launch(std::exchange(held, {})) : launched;
  }

  ncclResult_t Launch(std::vector<standin::Transfer> group) {
    ++running;
    const CUresult result = standin::Enqueue(
        standin::the_stream,
        [this, group = std::move(group), finish = std::exchange(afterwards, {})]() mutable {
          const bool alone = group.size() == 1;
          standin::Await([&] {
            for (auto each = group.begin(); each != group.end() && !aborted;)
              each = each->Advance(*world, rank, alone) ? group.erase(each) : each + 1;
            return group.empty() || aborted;
          });
          for (const standin::Transfer& each : group) each.Abort(*world, rank);
          if (finish && group.empty()) finish();
          --running;
        });
    if (result == CUDA_ERROR_INVALID_CONTEXT)
      standin::Violation("NCCL was called without a context");
    return result == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
  }

  std::shared_ptr<standin::World> world;
  int rank;
  int size;
  bool ready = false;
  std::vector<standin::Transfer> pending;
  std::vector<standin::Transfer> held;
  std::function<void()> afterwards;
  std::atomic<int> running = 0;
  std::atomic<bool> aborted = false;
};

ncclResult_t ncclGetVersion(int* version) {
  Dl_info self{};
  dladdr(&standin::the_stream, &self);
  if (!(std::ifstream(std::string(self.dli_fname) + ".version") >> *version))
    *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const auto name = standin::SharedName::Create(sizeof(standin::World));
  std::memcpy(id->internal, &name, sizeof name);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  CUdevice device = 0;
  if (cuCtxGetDevice(&device) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  if (config->blocking != 0 || size > standin::kMostRanks) return ncclInvalidArgument;
  standin::SharedName name{};
  std::memcpy(&name, id.internal, sizeof name);
  auto world = name.Map<standin::World>();
  if (world == nullptr) return ncclRemoteError;
  world->gpus[rank] = standin::IdentifyGpu(device);
  ncclGetVersion(&world->versions[rank]);
  world->pids[rank] = getpid();
  ++world->joined;
  *comm = new ncclComm{std::move(world), rank, size};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->Poll();
  return ncclSuccess;
}

// Like NCCL's, it waits for its work, which may lie behind another communicator's.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  // After a fault in the context, that work never runs.
  CUdevice device = 0;
  standin::Await([&] { return comm->running == 0 || cuCtxGetDevice(&device) != CUDA_SUCCESS; });
  if (comm->running == 0) delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++standin::group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return --standin::group_depth == 0 ? ncclInProgress : ncclSuccess; }

ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->Post({true, static_cast<char*>(const_cast<void*>(buffer)), count, type, peer},
                    stream);
}

ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return comm->Post({false, static_cast<char*>(buffer), count, type, peer}, stream);
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return comm->Reduce(/*scatters=*/false, in, out, count, type, op, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return comm->Reduce(/*scatters=*/true, in, out, count, type, op, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return comm->Exchange(3 << 16, in, 0, count, stream,
                        [out, bytes = count * comm->size](const char* parts) {
                          std::memcpy(StandinHostAddress(out, bytes), parts, bytes);
                        });
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclUint8 || root < 0 || root >= comm->size) return ncclInvalidArgument;
  return comm->Exchange((4 << 16) + root, in, 0, count, stream, [=](const char* parts) {
    std::memcpy(StandinHostAddress(out, count), parts + (root * count), count);
  });
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "refused by the stand-in";
}

const char* ncclGetLastError(ncclComm_t) { return ""; }
