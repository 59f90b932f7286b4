"""The jobs of commands.py as a user of pandas and scikit-learn would do them: python usual_way.py JOB"""

import json
import pickle
import sys
import warnings
from pathlib import Path

warnings.simplefilter("ignore")


def read():
    import pandas as pd

    table = pd.read_csv("table.csv")
    return table, table.pop("label")


def pipeline(table):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(), StandardScaler()), list(table.columns[:20])
    columns = make_column_transformer(numbers, (OneHotEncoder(), ["colour", "side"]))
    return make_pipeline(columns, MLPClassifier([64], alpha=0, batch_size=128, max_iter=3))


def model():
    return pickle.loads(Path("model.pickle").read_bytes())


def train():
    from sklearn.model_selection import train_test_split

    x, x_held, y, y_held = train_test_split(*read(), test_size=0.1)
    fitted = pipeline(x).fit(x, y)
    fitted.score(x_held, y_held)
    Path("model.pickle").write_bytes(pickle.dumps(fitted))


def info():
    table, labels = read()
    print(table.describe(include="all", percentiles=[]), table.isna().sum(), labels.value_counts())


def convert():
    import h5py

    table, labels = read()
    for name in ("colour", "side"):
        table[name] = table[name].factorize()[0]
    with h5py.File("theirs.h5", "w") as file:
        file["train/x"], file["train/y"] = table.to_numpy(float), labels.factorize()[0]


def evaluate():
    from sklearn.metrics import classification_report

    table, labels = read()
    print(classification_report(labels, model().predict(table)))


def labels():
    model().predict(read()[0])


def predict():
    import pandas as pd

    fitted = model()
    chances = pd.DataFrame(fitted.predict_proba(read()[0]), columns=fitted.classes_)
    chances.assign(prediction=fitted.classes_[chances.to_numpy().argmax(1)]).to_csv("theirs.csv", index=False)


def search():
    from sklearn.model_selection import GridSearchCV, ShuffleSplit

    table, labels = read()
    grid = {"mlpclassifier__learning_rate_init": [0.0003, 0.001, 0.003, 0.01]}
    GridSearchCV(pipeline(table), grid, cv=ShuffleSplit(1, test_size=0.1), n_jobs=-1, refit=False).fit(table, labels)


def digits():
    """The trials of configs/digits_sweep.yaml, each for all of its 40 epochs."""
    import h5py
    from sklearn.model_selection import GridSearchCV
    from sklearn.neural_network import MLPClassifier

    with h5py.File(Path(__file__).parent.parent / "datasets/digits.h5") as file:
        x, y = file["train/x"][:].reshape(-1, 64).astype("float32") / 255, file["train/y"][:]
    grid = {"hidden_layer_sizes": [16, 32, 64, 128], "learning_rate_init": [0.0003, 0.001, 0.003, 0.01, 0.03]}
    network = MLPClassifier(alpha=0, batch_size=32, max_iter=40, n_iter_no_change=40)
    GridSearchCV(network, grid, cv=3, n_jobs=-1, refit=False).fit(x, y)


def plot():
    import matplotlib.pyplot as plt

    log = [json.loads(line) for line in Path("runs/config/1/metrics.jsonl").read_text().splitlines()]
    for axes, key in zip(plt.subplots(1, 5)[1], ("loss", "val_accuracy", "val_f1", "val_auc", "lr"), strict=True):
        axes.plot([line[key] for line in log])
    plt.savefig("theirs.png")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
