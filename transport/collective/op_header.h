// What a rank tells the others of the collective that it is about to run, so that all can check
// that they agree before any data moves. A small input comes along, which saves a round.
#pragma once

#include <string>

#include "core/ops/collective_spec.h"
#include "transport/collective/peer_channels.h"

namespace daglane::group {

// How much of the message of a failure one rank passes on to the others.
inline constexpr size_t kLongestReason = 1000;

// The operations of torch.distributed that no graph has. Each but the first says what a Collective
// in a header really stands for.
enum class Variant : uint8_t {
  kNone,
  kReduce,
  kBarrier,
  kGather,
  kScatter,
  kAllGatherList,
  kAllToAllList,
};

// Where a rank of a process group was when it began an operation; see
// transport/process_group/raise_log.h. A graph's ranks leave it empty.
struct Stamp {
  uint64_t execution = 0;
  uint32_t num_raises = 0;
  uint32_t digest = 0;
};

class OpHeader {
 public:
  struct Options {
    bool offers_gpu = false;
    Variant variant = Variant::kNone;
    Stamp stamp;
  };

  // Requires that the collective can take `in`.
  static Value Make(const Collective& collective, const Tensor& in, const Options& options);

  // `message` must outlive it.
  explicit OpHeader(const Value& message) : message_(message) {}

  bool IsWellFormed() const;

  // The rest require that.
  bool Matches(const OpHeader& other) const;
  // "all_reduce (sum) of float32[2]".
  std::string ToString() const;
  bool offers_gpu() const { return head().offers_gpu != 0; }
  const Stamp& stamp() const { return head().stamp; }
  int root() const { return static_cast<int>(head().terms.route); }
  DType dtype() const { return head().terms.dtype; }
  Dims shape() const {
    return std::span(reinterpret_cast<const int64_t*>(&head() + 1), head().terms.rank);
  }
  // The input's elements, or null if they did not come.
  std::byte* elements() const;

 private:
  struct Terms {
    bool operator==(const Terms&) const = default;

    double scale;
    // A hash of the root or the pairs.
    uint32_t route;
    CollectiveOp op;
    Variant variant;
    Reduction reduce;
    DType dtype;
    uint8_t rank;
    uint8_t split_dim;
    uint8_t join_dim;
  };

  // The shape follows, and then perhaps the elements.
  struct Head {
    Terms terms;
    Stamp stamp;
    uint32_t offers_gpu;
    uint32_t has_elements;
  };

  const Head& head() const { return *reinterpret_cast<const Head*>(BytesOf(message_)); }

  const Value& message_;
};

// Fails, and shows two of the headers, unless all match. Both lists are by rank.
absl::Status CompareHeaders(std::span<const Value> headers, std::span<const std::string> actors);

// "rank 1 (actor 'b')".
std::string NameOfRank(int rank, std::span<const std::string> actors);

}  // namespace daglane::group
