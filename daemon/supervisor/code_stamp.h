// Tells whether an actor's code on disk has changed since some moment, without reading any of it.
#pragma once

#include <sys/types.h>

#include <ctime>
#include <string>

#include "daglane/v1/graph.pb.h"

namespace daglane::daemon {

// Both functions use the disk.
class CodeStamp {
 public:
  static CodeStamp Of(const v1::ActorDef& actor);

  // A library or a Python source of the actor's that has changed since, or empty.
  std::string FindChangedFile(const v1::ActorDef& actor) const;

 private:
  timespec time_{};
  // That of the file that its `cpp` or `python` names. A link may come to point at an older file.
  ino_t inode_ = 0;
};

}  // namespace daglane::daemon
