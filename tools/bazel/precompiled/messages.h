// The libraries' headers, and the generated code of all of Daglane's messages.
#include "daglane/internal/peer.pb.h"
#include "tools/bazel/precompiled/libraries.h"
