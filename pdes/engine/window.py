"""How far a worker speculates: the number of events at which its rounds stop running ahead."""

from typing import Any

from pdes.engine.primitives import bit_length
from pdes.engine.state import State, integer
from pdes.jit import kernel

ROUNDS_BETWEEN_TUNING = 16
SMALLEST, FIRST, LARGEST = 4, 64, 2048
# For each level of the reduction: the events beside which the cost of a round is small, and
# those that it is worth undoing to spare one.
FULL_ROUND_EVENTS, TOLERATED_EVENTS = 30, 2
TOLERATED_SHARE = 0.03


class Window(State):
    optimistic = integer()
    events = integer()
    # What `events` is whenever the window is open.
    open_events = integer()
    # The worker's counts at the last tuning.
    handled = integer()
    rolled_back = integer()
    horizons = integer()

    def open(self) -> None:
        self.optimistic, self.events, self.open_events = True, FIRST, FIRST


@kernel
def tune(sim: Any) -> None:
    """Set the window from what the last few rounds did."""
    window, levels = sim.window, bit_length(sim.workers - 1)
    handled, undone = sim.handled - window.handled, sim.rolled_back - window.rolled_back
    safe_rounds = max(sim.horizons - window.horizons, ROUNDS_BETWEEN_TUNING)
    window.handled, window.rolled_back, window.horizons = sim.handled, sim.rolled_back, sim.horizons
    # Once safe rounds are full, saving state costs more than the rounds that it spares.
    if handled - undone > FULL_ROUND_EVENTS * levels * safe_rounds:
        window.events = 0
        return
    tolerated = max(TOLERATED_SHARE * handled, TOLERATED_EVENTS * levels * ROUNDS_BETWEEN_TUNING)
    if undone > tolerated:
        window.open_events = max(window.open_events * 2 // 3, SMALLEST)
    elif undone < tolerated / 2:
        window.open_events = min(window.open_events * 5 // 4, LARGEST)
    window.events = window.open_events
