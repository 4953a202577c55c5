// The RPCs of daglane.v1.Daglane, for both its callers and its server.
//
// gRPC's generated stubs take longer to compile than all the code that would use them, so Daglane
// names each method here and uses gRPC's generic API.
#pragma once

#include "daglane/v1/service.pb.h"

namespace daglane::rpc {

// Over TCP, a caller has a connection for each lane, so that large values delay no ping.
enum class Lane { kMain, kPings };

template <class Request, class Response>
struct Method {
  const char* path;
  Lane lane = Lane::kMain;
};

#define DAGLANE_METHOD(name)                                               \
  inline constexpr Method<v1::name##Request, v1::name##Response> k##name { \
    "/daglane.v1.Daglane/" #name                                           \
  }

DAGLANE_METHOD(CancelCall);
DAGLANE_METHOD(CreateActor);
DAGLANE_METHOD(Describe);
DAGLANE_METHOD(Execute);
DAGLANE_METHOD(GetCluster);
DAGLANE_METHOD(GetLogs);
DAGLANE_METHOD(GetStacks);
DAGLANE_METHOD(KillActor);
DAGLANE_METHOD(List);
DAGLANE_METHOD(OpenSession);
DAGLANE_METHOD(Plan);
DAGLANE_METHOD(SendFiles);
DAGLANE_METHOD(Submit);
DAGLANE_METHOD(Teardown);
DAGLANE_METHOD(Trace);

#undef DAGLANE_METHOD

inline constexpr Method<v1::ExecuteRequest, v1::ExecuteResponse> kExecuteStream{
    "/daglane.v1.Daglane/ExecuteStream"};
inline constexpr Method<v1::ExecuteRequest, v1::ExecuteResponse> kStream{
    "/daglane.v1.Daglane/Stream"};
inline constexpr Method<v1::PingRequest, v1::PingResponse> kPing{"/daglane.v1.Daglane/Ping",
                                                                 Lane::kPings};
inline constexpr Method<v1::PingRequest, v1::PingResponse> kHeartbeat{
    "/daglane.internal.Liveness/Heartbeat", Lane::kPings};

}  // namespace daglane::rpc
