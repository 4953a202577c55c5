#include "feeder/channel_pair.h"

#include <array>
#include <cstring>
#include <tuple>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/value/ticketed_value.h"
#include "transport/setup/open_endpoints.h"
#include "transport/shm/segment.h"

namespace daglane::client {
namespace {

// A header's fields.
using HeaderWords = std::array<Clock::rep, 3>;

// Its slots start empty, and grow to fit the values.
absl::StatusOr<UniqueFd> CreateFileFor(size_t values) {
  return shm::CreateChannelFile(
      {.depth = static_cast<uint32_t>(std::min<size_t>(values, ~uint32_t{0}))});
}

}  // namespace

absl::StatusOr<ChannelPair::Ends> ChannelPair::Create(const Signature& graph,
                                                      std::shared_ptr<Doorbell> feeder) {
  ASSIGN_OR_RETURN(UniqueFd requests, CreateFileFor(graph.max_inflight * ValuesPerRequest(graph)));
  ASSIGN_OR_RETURN(UniqueFd answers, CreateFileFor((graph.max_inflight * graph.outputs.size()) +
                                                   (graph.streams ? kMaxUnreadItems : 0)));
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> client, Doorbell::Create());
  auto end = [](const Doorbell& own, const Doorbell& peer, int out, int in) -> Descriptors {
    return {.fds = {own.page_fd(), own.event_fd(), peer.page_fd(), peer.event_fd(), out, in}};
  };
  Ends ends{.client = end(*client, *feeder, requests.get(), answers.get()),
            .daemon = end(*feeder, *client, answers.get(), requests.get())};
  auto kept =
      std::tuple(std::move(requests), std::move(answers), std::move(client), std::move(feeder));
  ends.client.keeper = ends.daemon.keeper = std::make_shared<decltype(kept)>(std::move(kept));
  return ends;
}

absl::StatusOr<ChannelPair> ChannelPair::Open(std::vector<UniqueFd> fds) {
  constexpr int kOut = 0;
  constexpr int kIn = 1;
  internal::Wiring wiring;
  wiring.set_num_doorbells(2);
  for (const int channel : {kOut, kIn}) {
    internal::Wiring::Endpoint& endpoint = *wiring.add_endpoints();
    endpoint.set_channel(channel);
    endpoint.set_transport(v1::TRANSPORT_SHM);
    endpoint.set_mapped(true);
    endpoint.add_peers(1);
    if (channel == kIn) endpoint.set_reader(0);
  }
  ASSIGN_OR_RETURN(Endpoints opened, OpenEndpoints(wiring, std::move(fds)));
  return ChannelPair{opened.doorbells[0], std::move(opened.writers[kOut]),
                     std::move(opened.readers[kIn])};
}

RequestHeader RequestHeader::TakeFrom(Value& first) {
  if (!HasTicket(first)) return {};
  const Value encoded = TakeTicket(first);
  HeaderWords words{};
  if (encoded.AsBytes().size() != sizeof words) return {};
  std::memcpy(words.data(), encoded.AsBytes().data(), sizeof words);
  return {Deadline(Clock::duration(words[0])), words[1] != 0, words[2] != 0};
}

Value RequestHeader::ToValue() const {
  if (deadline == kNever && !is_gated && !wants_items) return {};
  const HeaderWords words = {deadline.time_since_epoch().count(), is_gated ? 1 : 0,
                             wants_items ? 1 : 0};
  const std::string_view bytes(reinterpret_cast<const char*>(words.data()), sizeof words);
  return WithPythonType(Value::Bytes(bytes), PythonType::kTicket);
}

}  // namespace daglane::client
