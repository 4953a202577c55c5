#include "transport/tcp/reader.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>

#include "core/value/error_value.h"

namespace daglane::tcp {
namespace {

class Inbound final : public SocketTask {
 public:
  Inbound(std::unique_ptr<Socket> socket, std::unique_ptr<shm::Writer> landing,
          ReaderOptions options, std::shared_ptr<Doorbell> progress_thread)
      : socket_(std::move(socket)),
        landing_(std::move(landing)),
        options_(std::move(options)),
        progress_thread_(std::move(progress_thread)),
        credit_(options_.depth) {}

  int socket() const override { return socket_->fd(); }

  // For the owner. It returns as soon as a value has landed.
  void Poll() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    polled_ = true;
    // Sending credit takes as long as sending a value, so it is put off until there is nothing else
    // to do, unless the writer is running short or nobody would come back to it.
    int reads_left = kReadsPerTurn;
    if (!Receive(reads_left) || !napping_ || credit_ <= options_.depth / 2) Grant();
    if (!napping_) ComeBackForBufferedInput();
  }

  Next MakeProgress() override {
    const std::scoped_lock lock(mutex_);
    int reads_left = kReadsPerTurn;
    while (Receive(reads_left)) Grant();
    Grant();
    ComeBackForBufferedInput();
    // While the owner is polling, waking for every value would only take its core.
    const Doorbell* sole = options_.sole_reader.get();
    napping_ = std::exchange(polled_, false) && sole != nullptr && !sole->watched() && !ended_;
    const bool listen = !napping_ && !ended_ && !stalled_;
    return {.events = static_cast<int16_t>(listen ? POLLIN : 0), .within_a_millisecond = napping_};
  }

 private:
  // The socket stays readable after this many, so the rest is read in a later turn.
  static constexpr int kReadsPerTurn = 16;

  // The value that is arriving.
  struct Arrival {
    FrameSize size;
    FrameSize missing;
    // Where it goes, or why it is being thrown away.
    absl::StatusOr<std::span<std::byte>> place;

    std::byte* next() const { return place.ok() ? place->data() + (size - missing) : nullptr; }
  };

  // What TLS has read ahead does not make the socket readable.
  void ComeBackForBufferedInput() const {
    if (socket_->HasBufferedInput() && !stalled_ && !ended_) progress_thread_->Ring();
  }

  // Reads until a value has landed, and says whether one has.
  bool Receive(int& reads_left) {
    while (!Unstage()) {
      if (stalled_ || ended_ || reads_left-- == 0 || !ReadSocket()) return false;
    }
    return true;
  }

  // Lands all that is complete in the staging buffer, and says whether there was any.
  bool Unstage() {
    bool landed = false;
    while (arrival_ || Begin()) {
      const size_t count = std::min<FrameSize>(arrival_->missing, end_ - begin_);
      if (arrival_->place.ok()) std::copy_n(staged_.begin() + begin_, count, arrival_->next());
      begin_ += count;
      arrival_->missing -= count;
      if (arrival_->missing != 0) break;
      arrival_->place.ok() ? landing_->Publish(arrival_->size)
                           : WriteError(*landing_, ToErrorValue(arrival_->place.status()));
      arrival_.reset();
      --credit_;
      landed = true;
    }
    return landed;
  }

  bool Begin() {
    FrameSize size = 0;
    if (end_ - begin_ < sizeof size) return false;
    stalled_ = !landing_->Writable();
    if (stalled_) return false;
    std::memcpy(&size, &staged_[begin_], sizeof size);
    begin_ += sizeof size;
    arrival_ = {size, size, landing_->Reserve(size)};
    return true;
  }

  // Small values come through the staging buffer, several to a call. The bulk of a large one goes
  // straight to its slot.
  bool ReadSocket() {
    const bool direct = arrival_ && arrival_->place.ok() && arrival_->missing >= staged_.size();
    std::memmove(staged_.data(), staged_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const std::span<std::byte> room =
        direct ? std::span(arrival_->next(), arrival_->missing) : std::span(staged_).subspan(end_);
    const ssize_t count = socket_->Receive(room);
    ended_ = !StillOpen(count);
    if (count <= 0) return false;
    direct ? arrival_->missing -= count : end_ += count;
    return true;
  }

  // Keeps the writer able to fill the channel to its depth. The spare slots let one message grant
  // several values.
  void Grant() {
    if (options_.flow == Flow::kFree || ended_ || credit_ >= options_.depth) return;
    static constexpr std::array<char, 256> kCredit{};
    for (const int64_t room = landing_->Room(); credit_ < room;) {
      const iovec piece{const_cast<char*>(kCredit.data()),
                        std::min<size_t>(room - credit_, kCredit.size())};
      const ssize_t count = socket_->Send({&piece, 1});
      if (count <= 0) return;
      credit_ += count;
    }
  }

  const std::unique_ptr<Socket> socket_;
  const std::unique_ptr<shm::Writer> landing_;
  const ReaderOptions options_;
  const std::shared_ptr<Doorbell> progress_thread_;

  std::mutex mutex_;
  // How many more values may land before the writer needs more credit.
  int64_t credit_;
  std::optional<Arrival> arrival_;
  std::array<std::byte, 16 << 10> staged_{};
  size_t begin_ = 0;
  size_t end_ = 0;
  // By the owner, since the progress thread last came.
  bool polled_ = false;
  // The progress thread is not watching the socket, but will be back shortly.
  bool napping_ = false;
  // The channel is full. Its readers will ring the progress thread.
  bool stalled_ = false;
  bool ended_ = false;
};

class Reader final : public ChannelReader {
 public:
  Reader(std::shared_ptr<Inbound> inbound, std::unique_ptr<ChannelReader> landed,
         std::shared_ptr<ProgressGroup> progress_group)
      : landed_(std::move(landed)),
        inbound_(std::move(inbound)),
        progress_group_(std::move(progress_group)) {}

  bool Readable() const override {
    if (landed_->Readable()) return true;
    inbound_->Poll();
    return landed_->Readable();
  }

  Value Read() override { return landed_->Read(); }

 private:
  std::unique_ptr<ChannelReader> landed_;
  std::shared_ptr<Inbound> inbound_;
  std::shared_ptr<ProgressGroup> progress_group_;
};

}  // namespace

std::unique_ptr<ChannelReader> MakeReader(std::unique_ptr<Socket> socket,
                                          std::unique_ptr<shm::Writer> landing,
                                          std::unique_ptr<ChannelReader> reader,
                                          ReaderOptions options,
                                          std::shared_ptr<ProgressGroup> progress_group) {
  auto inbound = std::make_shared<Inbound>(std::move(socket), std::move(landing),
                                           std::move(options), progress_group->doorbell());
  progress_group->Add(inbound);
  return std::make_unique<Reader>(std::move(inbound), std::move(reader), std::move(progress_group));
}

}  // namespace daglane::tcp
