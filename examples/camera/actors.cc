// The camera's two branches.
#include <daglane/actor.h>

#include "vision.h"

namespace {

struct Exposure {
  double Measure(const daglane::Tensor& frame) const { return camera::Brightness(frame); }
};

struct Detector {
  int64_t Find(const daglane::Tensor& frame) const { return camera::FindMarker(frame); }
};

DAGLANE_ACTOR(Exposure, Measure);
DAGLANE_ACTOR(Detector, Find);

}  // namespace
