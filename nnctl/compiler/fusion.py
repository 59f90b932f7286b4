"""Groups operations into kernels, so that values pass from one to the next in registers."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, product
from typing import TypeVar

from nnctl.compiler.graph import REDUCTIONS, UNFUSED, Buffer, Kernel, Operation, TimeLoop, View
from nnctl.ops.arrays import Shape

Part = TypeVar("Part", Operation, Kernel)


def sections(parts: Sequence[Part]) -> list[tuple[TimeLoop | None, list[Part]]]:
    """The program cut where a loop over time begins or ends. Nothing is fused or reordered across such a cut."""
    return [(loop, list(section)) for loop, section in groupby(parts, key=lambda part: part.loop)]


def without_dead_values(operations: Sequence[Operation]) -> list[Operation]:
    """Only what leads to a change in an argument, or to a call."""
    needed: set[Buffer] = set()
    kept: set[Operation] = set()
    for loop, section in reversed(sections(operations)):
        while _keep_needed(section, needed, kept) and loop:  # a step also needs what the step before has left
            pass
    return [operation for operation in operations if operation in kept]


def _keep_needed(operations: Sequence[Operation], needed: set[Buffer], kept: set[Operation]) -> bool:
    """Returns whether it found any more."""
    count = len(kept)
    for operation in reversed(operations):
        if operation.function or operation.out.buffer.array is not None or operation.out.buffer in needed:
            kept.add(operation)
            needed.update(view.buffer for view in operation.reads)
    return len(kept) > count


def hazards(kernels: Sequence[Kernel]) -> Iterator[tuple[int, int]]:
    """Pairs of positions whose order matters: they use one buffer, and at least one of them writes.

    Those that follow from others are left out: a use looks back no further than the latest write.
    """
    writer: dict[Buffer | None, int] = {}
    readers: dict[Buffer | None, list[int]] = defaultdict(list)  # since that write
    for later, kernel in enumerate(kernels):
        own: list[tuple[Buffer | None, bool]] = [(view.buffer, writes) for view, writes in kernel.accesses()]
        if kernel.kind == "call":
            own.append((None, True))  # every MPI rank must make its calls in the same order
        for buffer, writes in own:
            before = [writer.get(buffer, later), *(readers.pop(buffer, []) if writes else [])]
            yield from ((earlier, later) for earlier in before if earlier != later)
            if writes:
                writer[buffer] = later
            else:
                readers[buffer].append(later)


def _result(operation: Operation) -> View:
    """Where an operation's result lies, without the axes over which a product sums."""
    out = operation.out
    if operation.name != "product":
        return out
    summed = len(operation.reduced_axes)
    return out._replace(shape=out.shape[summed:], strides=out.strides[summed:])


def _are_same_or_apart(one: View | None, other: View | None) -> bool:
    """Apart are different columns of the same rows, such as the parts of a concatenation."""
    if one is None or other is None:
        return False
    if one._replace(offset=other.offset) != other:
        return False
    if one == other:
        return True
    row = math.gcd(*one.strides[:-1], one.time_stride)
    if one.strides[-1:] != (1,) or not row:
        return False
    return one.shape[-1] <= (one.offset - other.offset) % row <= row - one.shape[-1]


class _Group:
    """A kernel in the making."""

    def __init__(self, position: int, operation: Operation) -> None:
        self.operations = {position: operation}  # by their position in the program
        self.before: set[_Group] = set()
        self.after: set[_Group] = set()
        self.rank = position  # never less than that of a group before it, which keeps searches short
        self.shape = _result(operation).shape
        # A kernel has room for one: a product's sum, or the axes that all its reductions go over.
        self.inner_loops: set[Operation | Shape] = set()
        # For each buffer, the views in use and whether they are written. None is one not used value by value.
        self.uses: dict[Buffer, set[tuple[View | None, bool]]] = defaultdict(set)

        is_product, is_reduction = operation.name == "product", operation.name in REDUCTIONS
        if is_product or is_reduction:
            self.inner_loops.add(operation if is_product else operation.reduced_axes)
        for view in operation.reads:
            is_table = operation.name == "take" and view is operation.inputs[0]
            self.uses[view.buffer].add((None if is_product or is_table else view, False))
        is_partial = operation.accumulates or is_reduction or operation.name == "put"
        self.uses[operation.out.buffer].add((None if is_partial else _result(operation), True))

    def kernel(self) -> Kernel:
        ordered = [self.operations[position] for position in sorted(self.operations)]
        kernel = Kernel(sorted(ordered, key=lambda operation: operation.name != "product"))
        if kernel.kind == "product":  # whose summed axes come first, and which its epilogue lacks
            return kernel.with_views(lambda view: view.broadcast_to(kernel.shape))
        return kernel

    def fits_one_loop_with(self, other: "_Group") -> bool:
        if self.shape != other.shape or len(self.inner_loops | other.inner_loops) > 1:
            return False
        return all(
            not (we_write or they_write) or _are_same_or_apart(ours, theirs)
            for buffer in self.uses.keys() & other.uses.keys()
            for (ours, we_write), (theirs, they_write) in product(self.uses[buffer], other.uses[buffer])
        )

    def followers(self, other: "_Group") -> set["_Group"] | None:
        """Those that depend on this one and do not yet rank after `other`. None if `other` depends on one of them."""
        pending = {each for each in self.after if each.rank <= other.rank and each is not other}
        seen = set(pending)
        while pending:
            for following in pending.pop().after - seen:
                if following is other:
                    return None
                if following.rank <= other.rank:
                    seen.add(following)
                    pending.add(following)
        return seen

    def absorb(self, other: "_Group") -> None:
        self.operations |= other.operations
        self.inner_loops |= other.inner_loops
        for buffer, uses in other.uses.items():
            self.uses[buffer] |= uses
        for neighbour in other.before:
            neighbour.after.remove(other)
            neighbour.after.add(self)
        for neighbour in other.after:
            neighbour.before.remove(other)
            neighbour.before.add(self)
        for ours, theirs in ((self.before, other.before), (self.after, other.after)):
            ours |= theirs
            ours -= {self, other}


def _candidates(operations: Sequence[Operation]) -> list[tuple[int, int]]:
    """Pairs of a producer and its consumer, in the order in which to try them.

    First come values with a single use, which makes whole expressions. One that waits for its use across a product,
    as a forward value does for the backward pass, is left for later, and is then usually stored.
    """
    use_counts = Counter(buffer for operation in operations for buffer in {view.buffer for view in operation.reads})
    products_so_far = list(accumulate(operation.name in ("product", "blas") for operation in operations))
    producers: dict[View, int] = {}
    expressions: list[tuple[int, int]] = []
    others: list[tuple[int, int]] = []
    for consumer, operation in enumerate(operations):
        for view in operation.reads:
            if (producer := producers.get(view)) is None:
                continue
            is_near = products_so_far[producer] == products_so_far[consumer] and operations[producer].name != "product"
            (expressions if is_near and use_counts[view.buffer] == 1 else others).append((producer, consumer))
        producers[_result(operation)] = consumer
    return expressions + others


def fuse(operations: Sequence[Operation], takes_epilogue: Callable[[Operation], bool]) -> list[Kernel]:
    """Kernels in an order in which they can run, as near to the program's as possible."""
    fused = (_fuse_section(section, takes_epilogue) for _, section in sections(operations))
    return _keep_in_registers([kernel for kernels in fused for kernel in kernels])


def _fuse_section(operations: Sequence[Operation], takes_epilogue: Callable[[Operation], bool]) -> list[Kernel]:
    groups = [_Group(position, operation) for position, operation in enumerate(operations)]
    for earlier, later in hazards([Kernel([operation]) for operation in operations]):
        groups[earlier].after.add(groups[later])
        groups[later].before.add(groups[earlier])
    may_fuse = [takes_epilogue(each) if each.name == "product" else each.name not in UNFUSED for each in operations]
    for producer, consumer in _candidates(operations):
        first, second = groups[producer], groups[consumer]
        if first is second or not (may_fuse[producer] and may_fuse[consumer]):
            continue
        if first.fits_one_loop_with(second) and (followers := first.followers(second)) is not None:
            for group in (first, *followers):
                group.rank = second.rank
            first.absorb(second)
            for position in second.operations:
                groups[position] = first
    return [group.kernel() for group in _in_order(groups)]


def _in_order(groups: Sequence[_Group]) -> Iterator[_Group]:
    waiting = {group: len(group.before) for group in groups}
    ready = sorted(min(group.operations) for group, count in waiting.items() if not count)
    while ready:
        group = groups[heapq.heappop(ready)]
        yield group
        for following in group.after:
            waiting[following] -= 1
            if not waiting[following]:
                heapq.heappush(ready, min(following.operations))


def _keep_in_registers(kernels: list[Kernel]) -> list[Kernel]:
    buffers = [{view.buffer for view in kernel.views} for kernel in kernels]
    users = Counter(buffer for each in buffers for buffer in each)
    for kernel, own in zip(kernels, buffers, strict=True):
        if kernel.kind in ("loop", "product"):
            kernel.in_registers = {buffer for buffer in own if users[buffer] == 1 and buffer.array is None}
    return kernels
