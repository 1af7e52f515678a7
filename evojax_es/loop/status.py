"""Why a run ended."""

import enum


class Status(enum.IntEnum):
    """The rule that stopped a run, or what went wrong with it or made more budget pointless.

    Saved files hold these numbers, so they never change.
    """

    RUNNING = 0
    GENERATIONS = 1
    EVALUATIONS = 2
    SECONDS = 3
    TARGET = 4
    PATIENCE = 5
    EXHAUSTED = 6
    FAILED = 7
    FLAT = 8
    DIVERGED = 9
    CONVERGED = 10
    INTERRUPTED = 11
    ROUNDING = 12
    CALLBACK = 13
    USED_UP = 14
    REPEATING = 15

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def message(self) -> str:
        """The status as a sentence."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.RUNNING: "The run has not ended.",
    Status.GENERATIONS: "The budget of generations is spent.",
    Status.EVALUATIONS: "The budget of evaluations has no room for another generation.",
    Status.SECONDS: "The time is up.",
    Status.TARGET: "The target was reached.",
    Status.PATIENCE: "Nothing improved for as many generations as patience allows.",
    Status.EXHAUSTED: "The algorithm proposed no candidate. Under mate selection, that means that no couple formed.",
    Status.FAILED: "Every evaluation failed (NaN, or infinitely bad): check the objective and the bounds.",
    Status.FLAT: "The objective was flat, the same value at every point tried: check that it depends on x, "
    "and in 32 bits that no large constant rounds that away.",
    Status.DIVERGED: "The search diverged, to a variable beyond 1e15 or an infinitely good value: add bounds.",
    Status.CONVERGED: "The search converged: nothing improved in its second half. To do better, try other seeds.",
    Status.INTERRUPTED: "The run was interrupted. With a checkpoint, the same call goes on from here.",
    Status.CALLBACK: "The callback stopped the run.",
    Status.USED_UP: "The space is used up: every design in it has been evaluated.",
    Status.REPEATING: "The search kept proposing designs that it had evaluated. To do better, try other seeds.",
    Status.ROUNDING: "The search ended on rounding: the objective varies too little for its size to show in 32 bits. "
    "Take its constant part out, or pass precision=64 to Problem.",
}
