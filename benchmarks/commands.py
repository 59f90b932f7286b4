"""Time every command, and both Python calls, on tables of several sizes, beside what a user would run instead.

    python benchmarks/commands.py [--rows 1000 100000 1000000] [--only predict ...]

Prints the median seconds and peak memory of whole processes, as Markdown. 5,300,000 rows are a 1 GB file.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from pyarrow import csv
from race import HERE, NNCTL, timed

ROUNDS = 3
CONFIG = """\
data: {path: table.csv, y: label}
layers: [{type: dense, units: 64, activation: relu}, dense]
train: {epochs: 3}
sweep: {parameters: {optimizer.lr: [0.0003, 0.001, 0.003, 0.01]}}
"""
DIGITS = str(HERE.parent / "configs/digits_sweep.yaml")
PYTHON = [sys.executable, "-c"]
# In an order that has each file written before it is read. The second of a pair names a job of usual_way.py.
COMMANDS = {
    "train": ([*NNCTL, "train", "config.yaml"], "train"),
    "nnctl.train": ([*PYTHON, "import nnctl; nnctl.train('config.yaml')"], "train"),
    "data info": ([*NNCTL, "data", "info", "table.csv"], "info"),
    "data import": ([*NNCTL, "data", "import", "table.csv", "--y", "label", "-o", "ours.h5", "--force"], "convert"),
    "init": ([*NNCTL, "init", "table.csv", "--target", "label"], None),
    "eval": ([*NNCTL, "eval", "runs/config", "table.csv"], "evaluate"),
    "predict": ([*NNCTL, "predict", "runs/config", "table.csv", "-o", "ours.csv"], "predict"),
    "load().predict": ([*PYTHON, "import nnctl; nnctl.load('runs/config').predict('table.csv')"], "labels"),
    "sweep": ([*NNCTL, "sweep", "config.yaml"], "search"),
    "gradcheck": ([*NNCTL, "gradcheck", "config.yaml"], None),
    "summary": ([*NNCTL, "summary", "config.yaml"], None),
    "plot": ([*NNCTL, "plot", "runs/config", "-o", "ours.png"], "plot"),
    "report": ([*NNCTL, "report", "runs/config"], None),
    "runs": ([*NNCTL, "runs"], None),
    "export": ([*NNCTL, "export", "runs/config", "-o", "ours.onnx"], None),
    "schema": ([*NNCTL, "schema"], None),
}


def write_table(path: Path, rows: int) -> None:
    """Twenty columns of numbers, one with gaps, two of categories, and a label that depends on them."""
    random, writer = np.random.default_rng(0), None
    for start in range(0, rows, 100_000):
        x = random.normal(size=(20, min(100_000, rows - start))).round(6)
        columns = {f"n{index}": pa.array(values, mask=(values > 2) & (index == 5)) for index, values in enumerate(x)}
        columns |= {"colour": random.choice(["red", "green", "blue"], len(x.T)), "side": np.where(x[2] > 0, "l", "r")}
        table = pa.table(columns | {"label": np.where(x[0] * x[1] + x[2] > 0, "yes", "no")})
        writer = writer or csv.CSVWriter(path, table.schema, write_options=csv.WriteOptions(quoting_style="none"))
        writer.write(table)
    writer.close()


def compare(ours: list[str], job: str | None, folder: Path) -> str:
    own, theirs = [], []
    for _ in range(ROUNDS):
        for sweep in folder.glob("runs/*-sweep"):  # or it would have nothing left to do
            shutil.rmtree(sweep)
        own.append(timed(ours, folder)[1])
        if job:
            theirs.append(timed([sys.executable, str(HERE / "usual_way.py"), job], folder)[1]["command"])
    seconds, megabytes = (median(figures[key] for figures in own) for key in ("command", "peak_mb"))
    cell = f"{seconds:.2f} s, {megabytes:.0f} MB"
    return f"{cell}, **{median(theirs) / seconds:.1f}x**" if job else cell


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    args = parser.parse_args()
    cells: dict[str, list[str]] = {name: [] for name in dict.fromkeys(["train", *args.only])}
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            write_table(Path(scratch, "table.csv"), rows)
            Path(scratch, "config.yaml").write_text(CONFIG)
            for name, row in cells.items():
                row.append(compare(*COMMANDS[name], Path(scratch)))
    print(
        "| Command | " + " | ".join(f"{rows:,} rows" for rows in args.rows) + " |\n|---" + "|---" * len(args.rows) + "|"
    )
    for name, row in cells.items():
        print(f"| `{name}` | {' | '.join(row)} |")
    if "sweep" in cells:
        with tempfile.TemporaryDirectory() as scratch:
            print(
                "\n`nnctl sweep configs/digits_sweep.yaml`:",
                compare([*NNCTL, "sweep", DIGITS], "digits", Path(scratch)),
            )


if __name__ == "__main__":
    main()
