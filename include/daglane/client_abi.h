// The C ABI of libdaglane. Use it through <daglane/client.h>.
//
// A function that returns a daglane_value passes its reference to the caller, and reports failure
// by returning an error. An `out` parameter gets one reference to a new object. A negative timeout
// means none. All are thread-safe.
#pragma once

#include <daglane/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

// Reads a graph file.
DAGLANE_EXPORT daglane_value daglane_file_load(const daglane_value* path, daglane_object** out);

// If `address` is null, starts a private daemon. If it is an empty string, DAGLANE_ADDRESS decides.
// `options` is a map, which may have `token_file` and `tls_ca`.
DAGLANE_EXPORT daglane_value daglane_client_open(uint32_t abi_version, const daglane_value* address,
                                                 const daglane_value* options,
                                                 daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_client_address(daglane_object* client);

// These two return the graph's name and signature, as a map of `name`, `inputs` and `outputs`. The
// graph is that of `file`, if it is not null, plus `fragment`, a map in the shape of a graph file.
// `publish` is 0 for an owned graph, 1 to publish it, or 2 to replace any that has its name.
DAGLANE_EXPORT daglane_value daglane_graph_compile(daglane_object* client, daglane_object* file,
                                                   const daglane_value* fragment, uint32_t publish,
                                                   daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_graph_find(daglane_object* client, const daglane_value* name,
                                                daglane_object** out);
// Leaves `out` null, and the inputs with the caller, if there is no room in time. Otherwise it may
// move from them. Tasks that have not started `deadline_ns` from now are skipped.
DAGLANE_EXPORT daglane_value daglane_graph_execute(daglane_object* graph, daglane_value* inputs,
                                                   uint64_t num_inputs, int64_t timeout_ns,
                                                   int64_t deadline_ns, daglane_object** out);
// Makes a request whose steps can be read in turn, by one thread at a time. It never waits, and may
// move from the inputs. The request ends when its object is released.
DAGLANE_EXPORT daglane_value daglane_graph_stream(daglane_object* graph, daglane_value* inputs,
                                                  uint64_t num_inputs, int64_t deadline_ns,
                                                  daglane_object** out);
// Whether the next step, or the end, has come in time.
DAGLANE_EXPORT daglane_value daglane_stream_wait(daglane_object* stream, int64_t timeout_ns);
// Waits for the next step, and returns a list of its outputs. That is empty at the end.
DAGLANE_EXPORT daglane_value daglane_stream_next(daglane_object* stream);
// A map of inputs by name, as a list in the graph's order.
DAGLANE_EXPORT daglane_value daglane_graph_arrange(daglane_object* graph,
                                                   const daglane_value* named);
DAGLANE_EXPORT daglane_value daglane_graph_borrow(daglane_object* graph, uint64_t input,
                                                  uint8_t dtype, const int64_t* shape,
                                                  uint64_t rank);
DAGLANE_EXPORT daglane_value daglane_graph_ready_fd(daglane_object* graph);
DAGLANE_EXPORT daglane_value daglane_graph_teardown(daglane_object* graph, uint32_t kill_actors);

// The trace lasts until it is stopped or its object is released. Stopping returns how many steps
// are missing from it.
DAGLANE_EXPORT daglane_value daglane_graph_trace(daglane_object* graph, const daglane_value* path,
                                                 daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_trace_stop(daglane_object* trace);

// These two return the actor's name. `actor` is a map in the shape of one in a graph file.
DAGLANE_EXPORT daglane_value daglane_actor_create(daglane_object* client,
                                                  const daglane_value* actor, uint32_t detached,
                                                  daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_actor_find(daglane_object* client, const daglane_value* name,
                                                daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_actor_call(daglane_object* actor, const daglane_value* method,
                                                const daglane_value* args,
                                                const daglane_value* kwargs, daglane_object** out);
DAGLANE_EXPORT daglane_value daglane_actor_kill(daglane_object* actor);
// Gives one of its replicas alone and returns its name, or returns null if it has no more.
DAGLANE_EXPORT daglane_value daglane_actor_replica(daglane_object* actor, uint64_t position,
                                                   daglane_object** out);

// Whether every output has arrived in time.
DAGLANE_EXPORT uint32_t daglane_ref_wait(daglane_object* ref, int64_t timeout_ns);
DAGLANE_EXPORT void daglane_ref_cancel(daglane_object* ref);
// Waits for the output that `which` gives by position or by name. If that is null, it is the only
// output, or a list of all.
DAGLANE_EXPORT daglane_value daglane_ref_get(daglane_object* ref, const daglane_value* which);

#ifdef __cplusplus
}
#endif
