// The form that a Value takes in a channel's slot or on a socket.
//
// It is a sequence of 64-bit words in the host's byte order. Each value starts with a word that
// holds its kind and Python type, and for a tensor its dtype, rank and location. Then come:
//
//   null              nothing
//   bool, int, float  one word
//   string, bytes     the size, then the payload
//   tensor            the dimensions, then the payload
//   list, map, error  the number of children, then each child
//
// A payload above kLargestPackedPayload starts at a multiple of 64 bytes, so that a reader can use
// it where it lies. A smaller one follows at once, so that a small value fits one cache line, and
// readers copy it.
//
// A value with a ticket is encoded as the value alone would be, and then the ticket.
#pragma once

#include <daglane/tensor.h>

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane {

inline constexpr size_t kLargestPackedPayload = 256;

// These two take no tensor that is on a GPU.
size_t EncodedSize(const Value& value);

// Writes EncodedSize(value) bytes at `out`, which is aligned to 8.
void Encode(const Value& value, std::byte* out);

// An encoding whose large payloads stay where they lie, for a system call that gathers.
struct Pieces {
  struct Gap {
    // Where in `rest` it belongs.
    size_t offset;
    std::span<const std::byte> bytes;
    // What keeps those alive, if anything does. This holds no reference.
    daglane_object* owner;
  };

  std::vector<std::byte> rest;
  std::vector<Gap> gaps;
};

// Replaces `pieces` with those of `value`, reusing their memory. It may throw std::bad_alloc.
void EncodeInPieces(const Value& value, Pieces& pieces);

// The size of an encoded tensor with `bytes` of elements.
size_t EncodedTensorSize(size_t rank, size_t bytes);

// Writes all of a tensor's encoding except the elements, and returns the tensor that lies there,
// without an owner. Words that are right already are left alone, and so stay in readers' caches.
daglane_value EncodeTensorInPlace(DType dtype, Dims shape, size_t bytes, std::byte* out);

// Gives the tensor that EncodeTensorInPlace wrote at `out` the Python type and location that
// `tensor` has now.
void EncodeLabelsInPlace(const Value& tensor, std::byte* out);

// Writes the ticket of `ticketed` after its value, whose encoding is at `out` already.
void EncodeTicketInPlace(const Value& ticketed, std::byte* out);

// Reads what another process may have written, checking every length. If `owner` keeps `bytes`
// alive and they are aligned to 64, large payloads are viewed in place. With no owner, all is
// copied.
absl::StatusOr<Value> Decode(std::span<const std::byte> bytes, daglane_object* owner);

// An equal value that is safe to keep and easy to read: views of memory that nothing keeps alive,
// and strided views, become contiguous copies. Tensors on a GPU are left as they are.
Value Settle(Value value);

// An equal value that shares no memory with the original, or an error value.
Value DeepCopy(const Value& value);

}  // namespace daglane
