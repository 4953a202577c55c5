// Has a channel carry the definition of a Python class or function once, and then only its key. See
// core/value/definition.h.
//
// Both ends keep the latest definitions, by the same rule, so the writer knows which ones the
// reader has. The reader puts them back, so every value that it gives is whole and can be sent
// anywhere.
#pragma once

#include <memory>

#include "transport/channel.h"

namespace daglane {

std::unique_ptr<ChannelWriter> OmittingDefinitions(std::unique_ptr<ChannelWriter> writer);
std::unique_ptr<ChannelReader> RestoringDefinitions(std::unique_ptr<ChannelReader> reader);

}  // namespace daglane
