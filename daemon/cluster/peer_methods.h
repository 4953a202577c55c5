// The RPCs of daglane.internal.Peer; see client/rpc/methods.h.
#pragma once

#include "client/rpc/methods.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::rpc {

inline constexpr Method<internal::Nothing, internal::Inventory> kSurvey{
    "/daglane.internal.Peer/Survey", Lane::kPings};
inline constexpr Method<internal::Order, internal::Report> kRunPart{
    "/daglane.internal.Peer/RunPart"};
inline constexpr Method<internal::CallsRequest, internal::CallsReport> kServeCalls{
    "/daglane.internal.Peer/ServeCalls"};
inline constexpr Method<internal::GroupMessage, internal::GroupMessage> kJoinProcessGroup{
    "/daglane.internal.Peer/JoinProcessGroup"};

}  // namespace daglane::rpc
