// The C ABI under <daglane/actor.h> and <daglane/client.h>: values and the memory behind them.
//
// Those headers are inline wrappers, so nothing of the C++ ABI crosses between a user's code and
// Daglane's, and either may be built with any compiler. Within one DAGLANE_ABI_VERSION, functions
// are only added, and structs keep their layout.
#pragma once

#include <stdint.h>

#define DAGLANE_ABI_VERSION 1
#define DAGLANE_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum {
  // An object's payload starts this far past its header, and is aligned to as much.
  DAGLANE_PAYLOAD_OFFSET = 64,

  // daglane_object.flags: another process may be reading the memory, or the caller lent it.
  DAGLANE_OBJECT_READ_ONLY = 1,
  // daglane_object.flags: the memory is the caller's, and nothing here keeps it alive.
  DAGLANE_OBJECT_UNOWNED = 2,

  // daglane_value.flags: `rank` strides, counted in elements, follow the shape.
  DAGLANE_VALUE_STRIDED = 1,

  // daglane_value.residence: `data` is an address on the actor's GPU. Any other means host memory.
  DAGLANE_ON_GPU = 1,
};

// The header of every reference-counted thing: a buffer, a client, a graph, an execution.
typedef struct daglane_object {
  // Both are accessed atomically.
  uint32_t references;
  uint32_t flags;
  // How many daglane_values the payload starts with. They are released with the object.
  uint64_t num_values;
  // If set, called when the last reference goes.
  void (*finalize)(struct daglane_object*);
  uint64_t size_class;
} daglane_object;

// The `flavor` of a null that stands for the result of a task that did not run.
enum { DAGLANE_SKIPPED = 8 };

// All zeros is null. A value holds one reference to its owner, if it has one.
typedef struct daglane_value {
  uint8_t kind;
  uint8_t dtype;
  // A tensor's rank, or how deep a container nests.
  uint8_t rank;
  uint8_t flags;
  // Which Python type it stands for. Copy it along with the rest.
  uint8_t flavor;
  // Where a tensor's elements are.
  uint8_t residence;
  uint8_t reserved[2];
  // The bits of a bool, integer or float; the bytes in a string or tensor; or the values in a
  // container, where a map alternates keys and values.
  uint64_t word;
  void* data;
  const int64_t* shape;
  daglane_object* owner;
} daglane_value;

// An object with one reference and `size` bytes of payload, or null if memory has run out. Freed
// objects are reused, so a steady workload stops calling malloc.
DAGLANE_EXPORT daglane_object* daglane_allocate(uint64_t size);

// For whoever took `references` to zero.
DAGLANE_EXPORT void daglane_free(daglane_object* object);

#ifdef __cplusplus
}
#endif
