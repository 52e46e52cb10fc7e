"""How far a worker speculates: the number of events at which its rounds stop running ahead."""

import math

from pdes.jit import State, bit_length, inline, kernel

ROUNDS_BETWEEN_TUNING = 16
SMALLEST_WINDOW, FIRST_WINDOW = 4, 64
# These are for each level of the reduction that ends a round.
FULL_ROUND_EVENTS = 30  # with so many safe events, speculating costs more than it saves
TOLERATED_EVENTS = 2  # it is worth undoing so many to spare one round
LARGEST_WINDOW = 256  # beside so many events, the cost of a round is small
TOLERATED_SHARE = 0.03


class Window(State):
    optimistic: bool
    events: int
    # What `events` is whenever the window is open.
    open_events: int
    # So many within one lookahead make a round worth its cost.
    full_events: int
    # The rounds that would have been needed without speculation, each one lookahead long: how
    # many since the last tuning, when the latest ends, and the events in it.
    safe_rounds: int
    safe_round_end_ps: int
    safe_round_events: int
    # The worker's counts at the last tuning.
    handled: int
    rolled_back: int

    def open(self, workers: int) -> None:
        self.optimistic, self.events, self.open_events = True, FIRST_WINDOW, FIRST_WINDOW
        self.full_events = FULL_ROUND_EVENTS * (workers - 1).bit_length()


@inline
def count_event(window: Window, time_ps: int, lookahead_ps: int) -> None:
    if time_ps >= window.safe_round_end_ps:
        window.safe_rounds, window.safe_round_events = window.safe_rounds + 1, 0
        window.safe_round_end_ps = time_ps + lookahead_ps
    window.safe_round_events += time_ps >= window.safe_round_end_ps - lookahead_ps


@inline
def is_in_burst(window: Window) -> bool:
    """Many events within one lookahead fill a round without speculation, so wait for that."""
    return window.safe_round_events > 2 * window.full_events


@kernel
def tune(window: Window, workers: int, all_handled: int, all_rolled_back: int) -> None:
    """Set the window from what the last few rounds did."""
    handled, undone = all_handled - window.handled, all_rolled_back - window.rolled_back
    safe_rounds = max(window.safe_rounds, ROUNDS_BETWEEN_TUNING)
    window.handled, window.rolled_back, window.safe_rounds = all_handled, all_rolled_back, 0
    levels = bit_length(workers - 1)
    tolerated = max(TOLERATED_SHARE * handled, TOLERATED_EVENTS * levels * ROUNDS_BETWEEN_TUNING)
    if undone > tolerated:
        shrinkage = max(math.sqrt(tolerated / undone), 0.5)
        window.open_events = max(int(shrinkage * window.open_events), SMALLEST_WINDOW)
    elif undone < tolerated / 2 and window.events:
        window.open_events = min(window.open_events * 5 // 4, LARGEST_WINDOW * max(levels, 1))
    # Once safe rounds are full, saving state costs more than the rounds that it spares.
    is_full = handled - undone > window.full_events * safe_rounds
    window.events = 0 if is_full else window.open_events
