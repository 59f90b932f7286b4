"""TensorBoard event files: a second copy of the metric log, for watching in a browser."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnctl.events import EpochEnded, Event, Listener
from nnctl.runs.history import History
from nnctl.system.files import writing


@contextmanager
def tensorboard_log(folder: Path) -> Iterator[Listener]:
    """Begins with what the log already holds, so that a resumed run shows each epoch once."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event as Entry
    from tensorboardX.summary import scalar

    events = folder / "tensorboard"

    def add(record: dict[str, Any]) -> None:
        with writing(events):
            for name, value in record.items():
                if name != "epoch" and value is not None:
                    writer.write_event(Entry(summary=scalar(name, value), step=record["epoch"], wall_time=time.time()))
            writer.flush()

    def listen(event: Event) -> None:
        if isinstance(event, EpochEnded):
            add(event.record)

    with writing(events):
        shutil.rmtree(events, ignore_errors=True)
        events.mkdir()
        writer = EventsWriter(str(events.absolute() / "events"))
    try:
        for record in History.read(folder).log:
            add(record)
        yield listen
    finally:
        with writing(events):
            writer.close()
