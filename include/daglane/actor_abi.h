// The C ABI between a worker and a library of actors. Use it through <daglane/actor.h>.
//
// A function that returns a daglane_value passes its reference to the caller, and reports failure
// by returning an error.
#pragma once

#include <daglane/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

struct daglane_call;

// An actor's GPU, or the first of several. The worker may add fields at the end.
typedef struct daglane_gpu {
  // A cudaStream_t. Arguments are ready in its order, and results must be.
  void* stream;
  int32_t ordinal;
  // Like daglane_call's.
  daglane_value (*borrow)(const struct daglane_call* call, uint32_t result, uint8_t dtype,
                          const int64_t* shape, uint64_t rank);
  // A copy of a tensor, on the GPU or in host memory.
  daglane_value (*copy)(const struct daglane_call* call, const daglane_value* tensor,
                        uint32_t to_gpu);
} daglane_gpu;

// The ranks with which a method is running. The worker may add fields at the end.
typedef struct daglane_group {
  int32_t rank;
  int32_t size;
  // Runs the collective called `op` on `in`, and writes over the elements of `out`. `attrs` is a
  // map or null. Returns null.
  daglane_value (*run)(const struct daglane_call* call, const char* op, const daglane_value* attrs,
                       const daglane_value* in, const daglane_value* out);
} daglane_group;

// What a caller has submitted, as one actor sees it. The worker may add fields at the end.
typedef struct daglane_request {
  uint64_t id;
  // Counted from 0.
  int64_t step;
  // Null until a method sets both. The worker calls `release` with `state` when the request ends.
  void* state;
  void (*release)(void* state);
} daglane_request;

// A result that a method provides after it has returned.
typedef struct daglane_promise {
  // Call it once, from any thread. It takes the reference of `result`, which may be an error, and
  // has finished with any memory that `result` views when it returns.
  void (*settle)(struct daglane_promise* promise, daglane_value result);
} daglane_promise;

// One call of a method. The worker may add fields at the end.
typedef struct daglane_call {
  // The positional arguments, then one for each keyword. The method may move from them.
  daglane_value* args;
  uint32_t num_positional;
  uint32_t num_keywords;
  // Strings.
  const daglane_value* keywords;
  // Counts a graph's executions from 0. It is -1 in an ordinary call.
  int64_t execution;
  // A tensor to fill and return as result number `result`.
  daglane_value (*borrow)(const struct daglane_call* call, uint32_t result, uint8_t dtype,
                          const int64_t* shape, uint64_t rank);
  void* worker;
  // How many results the graph expects. If several, the method returns a list of them.
  uint32_t num_results;
  // Null if the actor has none.
  const daglane_gpu* gpu;
  // Null unless the task is in one.
  const daglane_group* group;
  // 0 unless the task takes batches.
  uint32_t batch_size;
  // One request, or one for each execution of the batch. They last until the call has its result.
  daglane_request* const* requests;
  // Makes the promise the call's result, unless the method returns an error. Call it at most once.
  daglane_promise* (*defer)(const struct daglane_call* call);
} daglane_call;

typedef struct daglane_method {
  const char* name;
  uint32_t num_positional;
  uint32_t takes_keywords;
  daglane_value (*invoke)(void* self, const daglane_call* call);
} daglane_method;

typedef struct daglane_actor_class {
  uint32_t abi_version;
  uint32_t num_methods;
  const char* name;
  const daglane_method* methods;
  daglane_value (*construct)(const daglane_value* init, void** self);
  void (*destroy)(void* self);
  const struct daglane_actor_class* next;
} daglane_actor_class;

// The methods of <daglane/reducer.h>.
enum {
  DAGLANE_REDUCER_LIFT,
  DAGLANE_REDUCER_REDUCE,
  DAGLANE_REDUCER_INITIAL,
  DAGLANE_REDUCER_ACCUMULATE,
  DAGLANE_REDUCER_FINISH,
};

typedef struct daglane_reducer_class {
  uint32_t abi_version;
  const char* name;
  daglane_value (*construct)(const daglane_value* params, void** self);
  void (*destroy)(void* self);
  // It may move from the method's arguments.
  daglane_value (*invoke)(void* self, uint32_t method, daglane_value* args);
  const struct daglane_reducer_class* next;
} daglane_reducer_class;

// A library of actors exports these: the first of a list of its classes, and of its reducers.
DAGLANE_EXPORT const daglane_reducer_class* daglane_reducer_classes(void);
DAGLANE_EXPORT const daglane_actor_class* daglane_actor_classes(void);

#ifdef __cplusplus
}
#endif
