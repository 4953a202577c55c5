// Fills a Protobuf message from a document by reflection, so that the .proto file is the only
// schema.
//
// It differs from Protobuf's JSON mapping where people would: a Value is written plainly, a Shape
// is a list, a TransportHint may be just its transport, and an enum's value needs no prefix and may
// be in any case.
#pragma once

#include "absl/status/status.h"
#include "core/graph_file/document.h"
#include "google/protobuf/message.h"

namespace daglane::client {

// Appends to repeated fields, and overwrites others. Errors name the line and column.
absl::Status LoadMessage(const Document& document, google::protobuf::Message& message);

}  // namespace daglane::client
