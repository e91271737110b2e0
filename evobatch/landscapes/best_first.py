"""Best-first search for the most probable paths in a graph that has too many paths to enumerate."""

import heapq
import math
from collections.abc import Callable, Iterable


def find_most_probable_paths[State](
    start: State, iter_steps: Callable[[State], Iterable[tuple[int, State, float]]], max_paths: int
) -> list[tuple[tuple[int, ...], float]]:
    """List the most probable paths from `start` to a state that has no steps.

    Parameters
    ----------
    start : State
        The initial state.
    iter_steps : callable
        Maps a state to (label, next state, loss ratio) for each step. The loss ratio is the probability of
        the best path from the state, over that of the best path through the step. It is exactly 1 for the
        best step, so a tied path is completed before another is expanded.
    max_paths : int
        Maximum number of paths to return.

    Returns
    -------
    list of (tuple of int, float)
        Each path's step labels, and its probability relative to the best path, in descending probability.
    """
    queue: list[tuple[float, tuple[int, ...], State]] = [(0.0, (), start)]
    paths: list[tuple[tuple[int, ...], float]] = []
    while queue and len(paths) < max_paths:
        log_loss, prefix, state = heapq.heappop(queue)
        steps = list(iter_steps(state))
        if not steps:
            paths.append((prefix, math.exp(-log_loss)))
        for label, next_state, loss_ratio in steps:
            heapq.heappush(queue, (log_loss + math.log(loss_ratio), (*prefix, label), next_state))
    return paths
