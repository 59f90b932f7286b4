"""Groups operations into kernels, so that values pass from one to the next in registers."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product

from nnctl.compiler.graph import REDUCTIONS, Buffer, Kernel, Operation, View


def without_dead_values(operations: Sequence[Operation]) -> list[Operation]:
    """Only what leads to a change in an argument, or to a call."""
    needed: set[Buffer] = set()
    kept = []
    for operation in reversed(operations):
        if operation.function or operation.out.buffer.array is not None or operation.out.buffer in needed:
            kept.append(operation)
            needed.update(view.buffer for view in operation.reads)
    return kept[::-1]


def hazards(kernels: Sequence[Kernel]) -> Iterator[tuple[int, int]]:
    """Each pair of positions whose order matters: they use one buffer, and at least one of them writes."""
    uses: dict[Buffer | None, list[tuple[int, bool]]] = defaultdict(list)
    for later, kernel in enumerate(kernels):
        own: list[tuple[Buffer | None, bool]] = [(view.buffer, writes) for view, writes in kernel.accesses()]
        if kernel.kind == "call":
            own.append((None, True))  # every MPI rank must make its calls in the same order
        for buffer, writes in own:
            for earlier, wrote in uses[buffer]:
                if earlier != later and (writes or wrote):
                    yield earlier, later
            uses[buffer].append((later, writes))


@dataclass(eq=False)
class _Group:
    """A kernel in the making."""

    operations: dict[int, Operation]  # by their position in the program
    before: set["_Group"] = field(default_factory=set)
    after: set["_Group"] = field(default_factory=set)

    def kernel(self) -> Kernel:
        ordered = [self.operations[position] for position in sorted(self.operations)]
        kernel = Kernel(sorted(ordered, key=lambda operation: operation.name != "product"))
        if kernel.kind == "product":  # whose summed axes come first, and which its epilogue lacks
            return kernel.with_views(lambda view: view.broadcast_to(kernel.shape))
        return kernel

    def leads_indirectly_to(self, other: "_Group") -> bool:
        if len(other.before) == 1:
            return False
        pending = self.after - {other}
        seen = set(pending)
        while pending:
            following = pending.pop().after - seen
            if other in following:
                return True
            seen |= following
            pending |= following
        return False

    def absorb(self, other: "_Group") -> None:
        self.operations |= other.operations
        for neighbour in other.before:
            neighbour.after = neighbour.after - {other} | {self}
        for neighbour in other.after:
            neighbour.before = neighbour.before - {other} | {self}
        self.before = (self.before | other.before) - {self, other}
        self.after = (self.after | other.after) - {self, other}


def _result(operation: Operation) -> View:
    """Where an operation's result lies, without the axes over which a product sums."""
    out = operation.out
    summed = len(operation.reduced_axes) if operation.name == "product" else 0
    return out._replace(shape=out.shape[summed:], strides=out.strides[summed:])


def _uses(group: _Group) -> dict[Buffer, set[tuple[View | None, bool]]]:
    """For each buffer, the views in use and whether they are written. None is one that is not used value by value."""
    uses: dict[Buffer, set[tuple[View | None, bool]]] = defaultdict(set)
    for operation in group.operations.values():
        for view in operation.reads:
            is_table = operation.name == "take" and view is operation.inputs[0]
            uses[view.buffer].add((None if operation.name == "product" or is_table else view, False))
        is_partial = operation.accumulates or operation.name in REDUCTIONS
        uses[operation.out.buffer].add((None if is_partial else _result(operation), True))
    return uses


def _fit_one_loop(first: _Group, second: _Group, takes_epilogue: Callable[[Operation], bool]) -> bool:
    operations = [*first.operations.values(), *second.operations.values()]
    products = [operation for operation in operations if operation.name == "product"]
    reductions = {operation.reduced_axes for operation in operations if operation.name in REDUCTIONS}
    if len(products) + len(reductions) > 1 or not all(map(takes_epilogue, products)):
        return False
    if len({_result(operation).shape for operation in operations}) > 1:
        return False
    first_uses, second_uses = _uses(first), _uses(second)
    return all(
        (one is not None and one == other) or not (wrote or writes)
        for buffer in first_uses.keys() & second_uses.keys()
        for (one, wrote), (other, writes) in product(first_uses[buffer], second_uses[buffer])
    )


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
    groups = [_Group({position: operation}) for position, operation in enumerate(operations)]
    singles = [Kernel([operation]) for operation in operations]
    for earlier, later in hazards(singles):
        groups[earlier].after.add(groups[later])
        groups[later].before.add(groups[earlier])
    for producer, consumer in _candidates(operations):
        first, second = groups[producer], groups[consumer]
        if first is second or not {singles[producer].kind, singles[consumer].kind} <= {"loop", "product"}:
            continue
        if _fit_one_loop(first, second, takes_epilogue) and not first.leads_indirectly_to(second):
            first.absorb(second)
            for position in second.operations:
                groups[position] = first
    return _keep_in_registers([group.kernel() for group in _in_order(groups)])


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
