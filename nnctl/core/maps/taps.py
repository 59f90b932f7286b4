"""Windows along one axis of maps, as whole arrays: one for each place in the window."""

from nnctl.core.arrays import Array, in_short_runs
from nnctl.core.maps.windows import (
    HEIGHT,
    WIDTH,
    Slide,
    along,
)
from nnctl.core.planning.plan import Plan


def _resized(plan: Plan, like: Array, axis: int, length: int) -> Array:
    return plan.array((*like.shape[:axis], length, *like.shape[axis + 1 :]))


def _taps(padded: Array, axis: int, slide: Slide) -> list[Array]:
    """For each place in the window, its values at all stops."""
    reach = (slide.stops - 1) * slide.stride + 1
    return [along(padded, axis, slice(offset, offset + reach, slide.stride)) for offset in range(slide.window)]


def padded_taps(plan: Plan, x: Array, axis: int, slide: Slide, fill: float) -> list[Array]:
    if slide.padded > slide.length:
        padded = _resized(plan, x, axis, slide.padded)
        padded.fill(fill)
        plan.copy(x, along(padded, axis, slice(slide.before, slide.before + slide.length)))
        x = padded
    return _taps(x, axis, slide)


class Spread:
    """The transpose of `padded_taps`: values given for each place in the window, added up where they belong."""

    def __init__(self, plan: Plan, like: Array, axis: int, slide: Slide) -> None:
        self._plan, self._axis, self._slide = plan, axis, slide
        self._padded = _resized(plan, like, axis, slide.padded)
        self._taps = _taps(self._padded, axis, slide)
        self._tiles = slide.stride == slide.window  # then each value is written once, with no sum
        self._scratch = None if self._tiles and not in_short_runs(self._taps[0]) else plan.scratch(like, "spread")
        untouched = slice(slide.stops * slide.stride if self._tiles else 0, None)
        plan.call(along(self._padded, axis, untouched).fill, 0)

    def room(self, offset: int) -> Array:
        """Where to compute the values for `put`, to spare it a copy."""
        return self._taps[offset] if self._scratch is None else self._scratch

    def put(self, offset: int, values: Array) -> None:
        tap = self._taps[offset]
        if not self._tiles:
            self._plan.accumulate(tap, values)
        elif values is not tap:
            self._plan.copy(values, tap)

    def total(self) -> Array:
        inner = along(self._padded, self._axis, slice(self._slide.before, self._slide.before + self._slide.length))
        return inner if inner.flags.c_contiguous else self._plan.copy(inner)


def sum_windows(plan: Plan, x: Array, axis: int, slide: Slide) -> Array:
    total, *others = padded_taps(plan, x, axis, slide, 0)
    y = plan.like(total)
    total = plan.copy(total, y) if in_short_runs(total) or not others else total
    for tap in others:
        total = plan.add(total, plan.compact(tap), out=y)
    return y


def repeat_over_windows(plan: Plan, y: Array, axis: int, slide: Slide) -> Array:
    spread = Spread(plan, y, axis, slide)
    for offset in range(slide.window):
        spread.put(offset, y)
    return spread.total()


def moving_axes(down: Slide, across: Slide) -> list[tuple[int, Slide]]:
    """The axes to work along: the height only if anything happens there."""
    return [(WIDTH, across)] if down == Slide(down.length) else [(HEIGHT, down), (WIDTH, across)]
