"""Whether a table's rows are in time order. A random split of such rows would score a model on its own past."""

import re
from typing import NamedTuple

import numpy as np

from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.rows import BLOCK_BYTES, ranges
from nnctl.data.tables.inference import TIME_NAME
from nnctl.data.tables.schema import Field, Schema

MOSTLY = 0.8  # of the steps, as where several series follow one another
FEWEST_STEPS = 20  # for less than all of them to be no chance
STARTS_AGAIN = re.compile("month|week|day|hour", re.IGNORECASE)


class TimeOrder(NamedTuple):
    column: str
    forward: int  # steps from one row to a later next one
    backward: int


def _is_in_order(field: Field, order: TimeOrder, rows: int) -> bool:
    steps, usual = order.forward + order.backward, max(order.forward, order.backward)
    if usual == steps:
        return steps > 0 and rows >= 10
    is_a_cycle = field.kind == "number" and STARTS_AGAIN.search(field.name)
    return not is_a_cycle and steps >= FEWEST_STEPS and usual >= MOSTLY * steps - 1


def find_time_order(schema: Schema, x: LazyArray) -> TimeOrder | None:
    """By the date, or the number with a time's name, that tells most rows apart."""
    fields = {
        index: field
        for index, field in enumerate(schema.inputs)
        if field.kind == "date" or (field.kind == "number" and TIME_NAME.match(field.name))
    }
    steps = {index: np.zeros(2, int) for index in fields}
    latest = dict.fromkeys(fields, np.empty(0))
    for rows in ranges(x, 64 * BLOCK_BYTES) if fields else ():
        block = x[rows]
        for index in fields:
            times = np.concatenate([latest[index], block[~np.isnan(block[:, index]), index]])
            steps[index] += np.count_nonzero(np.diff(times) > 0), np.count_nonzero(np.diff(times) < 0)
            latest[index] = times[-1:]
    orders = {index: TimeOrder(field.name, *steps[index].tolist()) for index, field in fields.items()}
    in_order = [order for index, order in orders.items() if _is_in_order(fields[index], order, x.shape[0])]
    return max(in_order, key=lambda order: order.forward + order.backward, default=None)
