"""Decides whether some phases of the loop may go on being rerun from their recordings.

A rerun has no Python in it. That is right only while the Python would do the very same again, so a
guard watches everything that could make it differ. At the first sign, all of its phases go back
to plain torch for good. seedbed's own parts are tested for this instead, and are not watched.
"""

from itertools import chain

from seedbed.agents.accel.causes import Cause
from seedbed.agents.accel.python_state import PythonState

# The range is that of `seedbed bench parts-speed`.
CPU_COST = "The results stay right, but with small networks training takes 2 to 19 times as long."
GPU_COST = "The results stay right, but without CUDA graphs Python must launch every kernel."
_TOO_LARGE = (
    "Some phases of training are too large to record, so they run as plain torch. With large "
    "tensors that costs little time."
)


class Guard:
    """`parts` are all that the phases run. With an `upstream` guard, they read its results."""

    def __init__(self, phases: str, *parts: object, upstream: "Guard | None" = None) -> None:
        self.phases = phases
        self.upstream = upstream
        self.state = PythonState(*parts)
        self.is_too_large = False
        self._cause = next(self.state.doubts(), None)

    @property
    def cause(self) -> Cause | None:
        """Why the phases must run as plain torch; None while they need not."""
        return (self.upstream and self.upstream.cause) or self._cause

    @property
    def is_foreign(self) -> bool:
        return self.state.is_foreign

    def step_aside(self, cause: Cause) -> None:
        self._cause = self._cause or cause

    def check(self) -> None:
        """To be called whenever a user's Python may have run."""
        if not self.is_foreign:
            return
        for guard in filter(None, (self, self.upstream)):
            if guard._cause is None and (changes := guard.state.changes(self.state)):
                guard.step_aside(changes[0])

    def after_first_call(self, result: object) -> None:
        """Later phases are handed `result`, so a part could keep state in that too."""
        self.check()
        self.state.add(result)

    def unsaved_state(self) -> Cause | None:
        """State that a checkpoint does not hold, if the parts keep any."""
        if not self.is_foreign:
            return None
        causes = chain(self.state.changes(), self.state.written_tensors(), self.state.doubts())
        return next((cause for cause in causes if cause.unsaved), None)

    def notes(self, cost: str = CPU_COST) -> list[str]:
        if self.upstream and self.upstream.cause:
            return []  # its own note covers these phases too
        if self._cause:
            return [f"The fast path steps aside for {self.phases}, because {self._cause}. {cost}"]
        return [_TOO_LARGE] if self.is_too_large else []
