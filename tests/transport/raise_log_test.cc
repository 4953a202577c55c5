#include "transport/process_group/raise_log.h"

#include <catch2/catch_test_macros.hpp>

namespace daglane::group {
namespace {

// The logs of ranks 0 and 1.
struct Pair {
  void Agree(ExecutionId execution) {
    for (RaiseLog* log : {&mine, &theirs}) {
      log->BeginCollective(execution);
      log->EndAgreement(/*is_complete=*/true);
    }
  }

  std::optional<RaiseLog::Obstacle> ObstacleIn(ExecutionId execution) {
    return mine.ObstacleToCollective(mine.Peek(execution));
  }

  RaiseLog mine{0, 2};
  RaiseLog theirs{1, 2};
};

TEST_CASE_METHOD(Pair, "a raise stops only the collectives that its rank had not asked for") {
  theirs.BeginCollective(0);
  const RaiseLog::Raise raise = theirs.RecordRaise(0, "step", "why");
  CHECK_FALSE(mine.HasHeardOf(1, theirs.Peek(0).stamp));
  mine.Add(raise);
  CHECK(mine.HasHeardOf(1, theirs.Peek(0).stamp));

  CHECK_FALSE(mine.ObstacleToCollective(mine.BeginCollective(0)));
  mine.EndAgreement(/*is_complete=*/true);
  const RaiseLog::Obstacle obstacle = ObstacleIn(0).value_or(RaiseLog::Obstacle());
  CHECK((obstacle.rank == 1 && obstacle.reason == "why" && obstacle.ends_group));
}

TEST_CASE_METHOD(Pair, "ranks are in step again once the same methods have raised on both") {
  mine.Add(theirs.RecordRaise(0, "step", "why"));
  mine.RecordRaise(0, "step", "why");
  CHECK_FALSE(ObstacleIn(0));
  CHECK(mine.Peek(0).stamp.digest == theirs.Peek(0).stamp.digest);

  mine.Add(theirs.RecordRaise(0, "step", "why"));
  mine.RecordRaise(0, "save", "why");
  CHECK(mine.Peek(0).stamp.digest != theirs.Peek(0).stamp.digest);
}

TEST_CASE_METHOD(Pair, "raises in different calls of one method do not cancel") {
  mine.CountCall("step");
  theirs.CountCall("step");
  Agree(0);
  mine.RecordRaise(0, "step", "after its collective");
  theirs.CountCall("step");
  mine.Add(theirs.RecordRaise(0, "step", "before its next"));
  CHECK(ObstacleIn(0));
  CHECK(mine.Compare(mine.Peek(0).stamp, theirs.Peek(0).stamp) == RaiseLog::Pairing::kOutOfStep);
}

TEST_CASE_METHOD(Pair, "a raise in a task fails its own execution, unless the graph is unknown") {
  const ExecutionId failed = ExecutionIdOf(7, 1);
  Agree(ExecutionIdOf(7, 0));
  mine.Add(theirs.RecordRaise(failed, "step", "why"));
  CHECK(mine.HasFailed(failed));
  CHECK_FALSE(ObstacleIn(failed).value_or(RaiseLog::Obstacle{.ends_group = true}).ends_group);
  CHECK_FALSE(ObstacleIn(ExecutionIdOf(7, 2)));
  CHECK_FALSE(ObstacleIn(0));

  mine.Add(theirs.RecordRaise(ExecutionIdOf(8, 0), "step", "why"));
  CHECK(ObstacleIn(ExecutionIdOf(7, 2)).value_or(RaiseLog::Obstacle()).ends_group);
}

TEST_CASE_METHOD(Pair, "the messages that a rank sent before it left are still awaited") {
  theirs.BeginSend(0, 0);
  theirs.BeginSend(0, 0);
  mine.Add(theirs.RecordLeaving());
  CHECK_FALSE(mine.ObstacleToTransfer(mine.Peek(0), 1, /*arrived=*/1));
  CHECK(mine.ObstacleToTransfer(mine.Peek(0), 1, /*arrived=*/2)
            .value_or(RaiseLog::Obstacle())
            .has_left);
}

}  // namespace
}  // namespace daglane::group
