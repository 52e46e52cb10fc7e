"""How far a worker speculates: the number of events at which its rounds stop running ahead."""

import math

from pdes.jit import State, bit_length, kernel

ROUNDS_BETWEEN_TUNING = 16
SMALLEST_WINDOW, FIRST_WINDOW = 4, 64
# For each level of the reduction: the events beside which the cost of a round is small, and
# those that it is worth undoing to spare one.
LARGEST_WINDOW, TOLERATED_EVENTS = 256, 2
TOLERATED_SHARE = 0.03


class Window(State):
    events: int  # none in conservative mode
    # The worker's counts at the last tuning.
    handled: int
    rolled_back: int

    def open(self) -> None:
        self.events = FIRST_WINDOW


@kernel
def tune(window: Window, workers: int, all_handled: int, all_rolled_back: int) -> None:
    """Narrow the window if the last few rounds undid too much, or widen it if they undid little."""
    handled, undone = all_handled - window.handled, all_rolled_back - window.rolled_back
    window.handled, window.rolled_back = all_handled, all_rolled_back
    levels = max(bit_length(workers - 1), 1)
    tolerated = max(TOLERATED_SHARE * handled, TOLERATED_EVENTS * levels * ROUNDS_BETWEEN_TUNING)
    if undone > tolerated:
        shrinkage = max(math.sqrt(tolerated / undone), 0.5)
        window.events = max(int(shrinkage * window.events), SMALLEST_WINDOW)
    elif undone < tolerated / 2:
        window.events = min(window.events * 5 // 4, LARGEST_WINDOW * levels)
