#include "tests/gpu/rig.h"

#include <ranges>

#include "core/base/subprocess.h"
#include "core/value/error_value.h"
#include "daglane/internal/control.pb.h"
#include "tests/gpu/machine.h"
#include "tests/support/status.h"
#include "transport/ipc/control_socket.h"
#include "transport/shm/segment.h"

namespace daglane::testing {
namespace {

constexpr int kSlotBytes = 4096;

class RemoteEnd {
 public:
  explicit RemoteEnd(int gpu) {
    auto [near, far] = Must(ControlSocket::Pair());
    link_ = std::move(near);
    process_ = Must(ChildProcess::Spawn(
        {.argv = {"tests/gpu/channel_end"}, .env = EnvironmentOf(gpu), .socket = far.fd()}));
  }

  void BeginClose() const { link_.Shutdown(); }
  std::string FinishClose() const {
    AwaitReadable(process_->exit_fd(), std::chrono::seconds(60));
    return process_->Reap();
  }

  void Ask(std::string_view call, const Value& value = {}, std::span<const int> fds = {}) const {
    link_.Send(call, value, fds).IgnoreError();
  }
  Value Answer() const {
    const absl::StatusOr<Frame> frame = link_.Receive();
    return frame.ok() ? frame->value : ToErrorValue(frame.status());
  }
  Value Call(std::string_view call, const Value& value = {}) const {
    return Ask(call, value), Answer();
  }

 private:
  ControlSocket link_;
  std::optional<ChildProcess> process_;
};

struct Pair {
  RemoteEnd writer;
  RemoteEnd reader;
};

class Writer final : public ChannelWriter {
 public:
  explicit Writer(std::span<const Pair> pairs) : pairs_(pairs) {}

  bool Writable() override {
    return std::ranges::all_of(
        pairs_, [](const Pair& pair) { return pair.writer.Call("writable").AsBool(); });
  }

  // Whatever the first reader can read, the others can.
  absl::Status Write(Value value) override {
    absl::Status status;
    for (const Pair& pair : std::views::reverse(pairs_))
      status.Update(ToStatus(pair.writer.Call("write", value)));
    return status;
  }

  // The far end does its own borrowing.
  Value Borrow(DType /*dtype*/, Dims /*shape*/) override { return {}; }

 private:
  std::span<const Pair> pairs_;
};

class Reader final : public ChannelReader {
 public:
  explicit Reader(const RemoteEnd& end) : end_(end) {}

  bool Readable() const override { return end_.Call("readable").AsBool(); }
  Value Read() override { return end_.Call("read"); }

 private:
  const RemoteEnd& end_;
};

class GpuRig final : public Rig {
 public:
  GpuRig(v1::Transport transport, RigOptions options)
      : transport_(transport), options_(std::move(options)) {
    while (std::ssize(options_.doorbells) <= options_.num_readers)
      options_.doorbells.push_back(Must(Doorbell::Create()));
    for (int i = 0; i < options_.num_readers; ++i) {
      const Pair& pair =
          pairs_.emplace_back(RemoteEnd(0), RemoteEnd(transport == v1::TRANSPORT_NCCL ? 1 : 0));
      const UniqueFd file =
          Must(shm::CreateChannelFile({1, static_cast<uint32_t>(options_.depth), kSlotBytes}));
      const auto links = Must(ControlSocket::Pair());
      Wire(pair.writer, /*reads=*/false, *options_.doorbells[i + 1], file, links.first);
      Wire(pair.reader, /*reads=*/true, *options_.doorbells[0], file, links.second);
    }
    for (const Pair& pair : pairs_) {
      const Value invitation = pair.writer.Answer();
      Must(ToStatus(invitation));
      Must(ToStatus(pair.reader.Answer()));
      pair.writer.Ask("connect", invitation);
      pair.reader.Ask("connect", invitation);
    }
    ForEachEnd([](const RemoteEnd& end) { Must(ToStatus(end.Answer())); });
  }

  ~GpuRig() override {
    ForEachEnd([](const RemoteEnd& end) { end.BeginClose(); });
    ForEachEnd([](const RemoteEnd& end) { CHECK(end.FinishClose() == "exited with status 0"); });
  }

  std::unique_ptr<ChannelWriter> OpenWriter() override { return std::make_unique<Writer>(pairs_); }
  std::unique_ptr<ChannelReader> OpenReader(int index) override {
    return std::make_unique<Reader>(pairs_[index].reader);
  }

 private:
  void Wire(const RemoteEnd& end, bool reads, const Doorbell& peer, const UniqueFd& file,
            const ControlSocket& link) const {
    internal::Wiring wiring;
    wiring.set_num_doorbells(1);
    internal::Wiring::Endpoint& endpoint = *wiring.add_endpoints();
    endpoint.set_transport(transport_);
    endpoint.add_peers(0);
    if (reads) endpoint.set_reader(0);
    endpoint.set_depth(options_.depth);
    endpoint.set_slot_bytes(kSlotBytes);
    endpoint.set_mapped(true);
    endpoint.set_linked(true);
    endpoint.set_peer_rank(reads ? 0 : 1);
    end.Ask(wiring.SerializeAsString(), {},
            std::array{peer.page_fd(), peer.event_fd(), file.get(), link.fd()});
  }

  template <class Visit>
  void ForEachEnd(const Visit& visit) const {
    for (const Pair& pair : pairs_) {
      visit(pair.writer);
      visit(pair.reader);
    }
  }

  v1::Transport transport_;
  RigOptions options_;
  std::vector<Pair> pairs_;
};

}  // namespace

std::unique_ptr<Rig> MakeGpuRig(v1::Transport transport, const RigOptions& options) {
  return std::make_unique<GpuRig>(transport, options);
}

}  // namespace daglane::testing
