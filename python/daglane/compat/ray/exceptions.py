"""Ray's names for Daglane's exceptions."""

from daglane import exceptions as _ours

RayError = _ours.DaglaneError
RayTaskError = _ours.TaskError
RayActorError = ActorDiedError = _ours.ActorDiedError
GetTimeoutError = RayChannelTimeoutError = _ours.GetTimeoutError
RayChannelError = _ours.GraphClosedError
RayCgraphCapacityExceeded = _ours.CapacityError
RaySystemError = _ours._SystemError
TaskCancelledError = _ours.CancelledError
