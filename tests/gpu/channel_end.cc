// One end of a GPU channel in a process of its own, as it must be, worked from afar by rig.cc.
//
// The first frame is a Wiring. Each later one's message names a call. The writer puts on the GPU
// the tensors that BelongsOnGpu picks, and the reader checks that they come there. Both keep some,
// and the reader changes what it may; the process fails if a kept tensor has changed.
#include <cuda.h>
#include <dlfcn.h>

#include <deque>
#include <thread>

#include "absl/log/check.h"
#include "core/base/limits.h"
#include "core/base/subprocess.h"
#include "core/value/error_value.h"
#include "tests/support/values.h"
#include "transport/gpu_staging.h"
#include "transport/setup/open_endpoints.h"
#include "worker/gpu/backend.h"
#include "worker/gpu/nvidia_folders.h"

namespace daglane::testing {
namespace {

bool BelongsOnGpu(const Value& tensor) { return tensor.raw().word % 3 != 2; }

CUdeviceptr AddressOf(const Value& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.raw().data);
}

Gpu& OpenGpu() {
  void* library = dlopen(absl::StrCat("lib/", kGpuLibrary).c_str(), RTLD_NOW);
  CHECK(library != nullptr) << dlerror();
  const worker::GpuRequest request{
      .library_folders = [] { return worker::NvidiaFolders(worker::AskForPythonPaths("")); },
      .allocate = daglane_allocate,
      .free = daglane_free};
  absl::StatusOr<worker::GpuBackend*> backend;
  reinterpret_cast<decltype(&daglane_open_gpu)>(dlsym(library, "daglane_open_gpu"))(&request,
                                                                                    &backend);
  return *backend.value();
}

class End {
 public:
  Value Open(Frame frame) {
    internal::Wiring wiring;
    CHECK(wiring.ParseFromString(frame.message));
    const internal::Wiring::Endpoint& endpoint = wiring.endpoints(0);
    if (endpoint.transport() == v1::TRANSPORT_NCCL)
      communicator_ = gpu_.MakeNcclRank(1 - endpoint.peer_rank(), 2).value();
    endpoints_ =
        OpenEndpoints(wiring, std::move(frame.fds), {&gpu_, {{0, communicator_.get()}}}).value();
    return Value::Bytes(communicator_ && !endpoint.has_reader() ? communicator_->Invite().value()
                                                                : "");
  }

  Value Handle(std::string_view call, Value value) {
    if (call == "writable") return endpoints_.writers[0]->Writable();
    if (call == "readable") return endpoints_.readers[0]->Prefetchable();
    if (call == "write") return ToErrorValue(Write(std::move(value)));
    if (call == "read") return Read();
    CHECK_OK(endpoints_.Connect());
    if (communicator_) CHECK_OK(communicator_->Join(value.AsBytes()));
    return {};
  }

  void Close() {
    if (communicator_) communicator_->Abort();
    endpoints_ = {};
    while (!kept_.empty()) DropOldest();
  }

 private:
  absl::Status Write(Value value) {
    ChannelWriter& writer = *endpoints_.writers[0];
    const std::string shown = Show(value);
    auto upload = [&](const Tensor& tensor) -> Value {
      Tensor copy = gpu_.CopyToGpu(tensor).value();
      Value lent = random_() % 2 == 0 ? writer.BorrowOnGpu(copy.dtype(), copy.shape()) : Value();
      // Borrowing may have taken the room that the caller found.
      if (lent.is_null() || !writer.Writable()) return copy;
      CHECK_EQ(cuMemcpyDtoDAsync(AddressOf(lent), AddressOf(copy), copy.num_bytes(), nullptr), 0);
      return lent;
    };
    value = ReplaceTensors(std::move(value), BelongsOnGpu, upload).value();
    // Looking at one would wait for the sends before it, so they are all checked at the end.
    if (random_() % 64 == 0) kept_.emplace_back(value, shown);
    CHECK(writer.Writable());
    return writer.Write(std::move(value));
  }

  Value Read() {
    Value copy = ReadAndKeep();
    // A worker polls for the slots that a reader's GPU gives back, but the suite waits for a ring.
    CHECK_OK(gpu_.Synchronize());
    endpoints_.doorbells[0]->Ring();
    return copy;
  }

  Value ReadAndKeep() {
    ChannelReader& reader = *endpoints_.readers[0];
    reader.Prefetch();
    while (!reader.Readable()) std::this_thread::sleep_for(std::chrono::microseconds(20));
    Value value = reader.Read();
    CHECK(!AnyTensor(value, [](const Value& each) { return IsOnGpu(each) != BelongsOnGpu(each); }));
    Value copy = LeaveGpu(gpu_, value).value();
    const daglane_object* owner = value.raw().owner;
    if (random_() % 3 == 0) {
      kept_.emplace_back(value, Show(copy));
    } else if (IsOnGpu(value) && !detail::HasFlag(owner, DAGLANE_OBJECT_READ_ONLY)) {
      CHECK_EQ(cuMemsetD8Async(AddressOf(value), 0, value.raw().word, nullptr), 0);
    }
    while (kept_.size() > random_() % 16) DropOldest();
    return copy;
  }

  void DropOldest() {
    CHECK_EQ(Show(LeaveGpu(gpu_, kept_.front().first).value()), kept_.front().second);
    kept_.pop_front();
  }

  Gpu& gpu_ = OpenGpu();
  std::shared_ptr<Communicator> communicator_;
  Endpoints endpoints_;
  std::deque<std::pair<Value, std::string>> kept_;
  Random random_{1};
};

}  // namespace
}  // namespace daglane::testing

int main() {
  const daglane::ControlSocket link{daglane::UniqueFd(daglane::kParentFd)};
  daglane::testing::End end;
  absl::Status sent = link.Send("", end.Open(link.Receive().value()));
  for (absl::StatusOr<daglane::Frame> frame; sent.ok() && (frame = link.Receive()).ok();)
    sent = link.Send("", end.Handle(frame->message, std::move(frame->value)));
  end.Close();
}
