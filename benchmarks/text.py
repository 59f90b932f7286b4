"""Score and time `init`'s config for a table of text, beside TF-IDF and logistic regression in scikit-learn.

    python benchmarks/text.py TRAIN.csv [TEST.csv] [--rounds 3]

The first column is the text, and the last is its class. Without a test file, five folds take its place. Times are
medians of whole commands: nnctl's `train`, and a script that reads, fits and saves. Neither sees the test rows.
"""

import argparse
import json
import resource
import sys
import tempfile
from pathlib import Path

import pandas as pd
from race import NNCTL, timed
from sklearn.model_selection import StratifiedKFold

FIT = """
import pickle, pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
table = pd.read_csv("train.csv")
words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
model = make_pipeline(make_union(words, characters), LogisticRegression(C=10, max_iter=1000))
pickle.dump(model.fit(table.iloc[:, 0], table.iloc[:, -1]), open("model.pickle", "wb"))
"""
SCORE = """
import pickle, pandas as pd
table = pd.read_csv("test.csv")
print(pickle.load(open("model.pickle", "rb")).score(table.iloc[:, 0], table.iloc[:, -1]))
"""


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def race(train: pd.DataFrame, test: pd.DataFrame, rounds: int) -> list[dict[str, object]]:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train.to_csv(folder / "train.csv", index=False)
        test.to_csv(folder / "test.csv", index=False)
        config, init = timed([*NNCTL, "init", "train.csv", "--target", train.columns[-1]], folder)
        (folder / "text.yaml").write_text(config)
        commands = {"nnctl": [*NNCTL, "train", "text.yaml"], "tf-idf": [sys.executable, "-c", FIT]}
        for who, command in list(commands.items()) * rounds:
            start = processor_seconds()
            rows.append({"who": who, **timed(command, folder)[1], "processor": processor_seconds() - start})
        accuracy = {
            "nnctl": json.loads(timed([*NNCTL, "eval", "runs/text", "test.csv"], folder)[0])["accuracy"],
            "tf-idf": float(timed([sys.executable, "-c", SCORE], folder)[0]),
        }
    return [row | {"accuracy": accuracy[row["who"]], "init": init["command"] * (row["who"] == "nnctl")} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=pd.read_csv)
    parser.add_argument("test", type=pd.read_csv, nargs="?")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.test is None:
        folds = StratifiedKFold(5, shuffle=True, random_state=0).split(args.train, args.train.iloc[:, -1])
        rows = [row for fitted, held in folds for row in race(args.train.iloc[fitted], args.train.iloc[held], 1)]
    else:
        rows = race(args.train, args.test, args.rounds)
    summary = dict.fromkeys(("command", "processor", "init", "peak_mb"), "median") | {"accuracy": "mean"}
    print(pd.DataFrame(rows).groupby("who").agg(summary).round(4))


if __name__ == "__main__":
    main()
