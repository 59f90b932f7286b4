"""scikit-learn estimators that train what `nnctl init` would write."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, column_or_1d

from nnctl.api.init import starter
from nnctl.api.predict import TrainedModel
from nnctl.data.readers.given import (
    Given,
    GivenArrays,
    GivenTable,
    as_standard_input,
    inputs_and_targets,
    target_columns,
)
from nnctl.data.readers.objects import python_cells
from nnctl.data.readers.sparse import is_sparse
from nnctl.data.tables.inference import LONGEST_EXACT
from nnctl.errors import InputError, StoppedError
from nnctl.events import ignore
from nnctl.file_settings import STANDARD_INPUT
from nnctl.heads import lists_labels
from nnctl.heads.multilabel import THRESHOLD
from nnctl.ops.arrays import Array
from nnctl.python.features import checked_features, kinds_to_keep
from nnctl.python.training import assignments, train

KEYS = {
    "layers": "layers",
    "lr": "optimizer.lr",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "ensemble": "train.ensemble",
}


class InvalidInputError(InputError, ValueError):
    """scikit-learn's tools expect a ValueError."""


@contextmanager
def _as_scikit_learn_fails() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InvalidInputError(str(error)) from None
    except StoppedError:  # the run's folder is gone, so there is nothing to resume
        raise KeyboardInterrupt from None


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _as_cells(classes: Array) -> Array:
    """Dates, and whole numbers that a float cannot tell apart, go to the readers as text."""
    are_long = classes.dtype.kind in "iu" and np.abs(classes).max() >= LONGEST_EXACT
    return classes.astype(str) if are_long or classes.dtype.kind in "mM" else classes


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Whatever is None is left to `nnctl init`. `settings` maps further keys, such as `optimizer.type`, to values."""

    def __init__(
        self,
        layers: list[Any] | None = None,
        *,
        lr: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        ensemble: int | None = None,
        settings: dict[str, Any] | None = None,
        random_state: "int | np.random.RandomState | None" = 0,
        verbose: bool = False,
    ) -> None:
        self.layers = layers
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.ensemble = ensemble
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags

    def _inputs_to_predict(self, x: Any) -> Any:
        """In the form that the model was trained on, whichever this has."""
        x = checked_features(self, x, reset=False)
        if self._columns is None:
            return np.column_stack(x.columns) if isinstance(x, pa.Table) else x
        return python_cells(x).table.rename_columns(self._columns)

    def _stated_keys(self) -> dict[str, Any]:
        seed = self.random_state
        keys = {"seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)}
        keys |= {key: value for name, key in KEYS.items() if (value := getattr(self, name)) is not None}
        return keys | (self.settings or {})

    def _training_data(self, x: Any, y: Array, names: list[str], sample_weight: Any) -> tuple[Given, dict[str, Any]]:
        """With the keys of the config's `data` block that say which is which."""
        x = checked_features(self, x, reset=True)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, y)
        self._columns: list[str] | None = x.column_names if isinstance(x, pa.Table) else None
        if self._columns is None:
            keys: dict[str, Any] = {"x": "x", "y": "y", "weight": None if weights is None else "weight"}
            if is_sparse(x):  # whose rare features standardising would make huge
                keys["normalize"] = "none" if np.abs(x.data).max(initial=0) <= 1 else "minmax"
            return GivenArrays(x=x, y=y, weight=weights), keys
        beside = {_unused(name, self._columns): column for name, column in target_columns(y, names).items()}
        keys = {"y": list(beside), "columns": kinds_to_keep(x)}
        if weights is not None:
            keys["weight"] = _unused("sample_weight", [*self._columns, *beside])
            beside[keys["weight"]] = weights
        table = GivenTable.of(x, beside)
        return table, keys | table.keeping_labels(keys["y"][0], keys["columns"])

    def _fit(self, x: Any, y: Array, names: list[str], sample_weight: Any, task: str) -> Self:
        with _as_scikit_learn_fails(), TemporaryDirectory() as folder:
            data, keys = self._training_data(x, y, names, sample_weight)
            stated = self._stated_keys()
            keys["columns"] = keys.get("columns", {}) | stated.pop("data.columns", {})
            data_keys = {f"data.{key}": value for key, value in keys.items() if value}
            data_keys |= {key: value for key, value in stated.items() if key.startswith("data.")}
            with as_standard_input(data):
                config = yaml.safe_load(starter([STANDARD_INPUT], (), task, assignments(data_keys), ignore))
                result = train(config, assignments(stated), folder, progress=bool(self.verbose))
            self.model_ = TrainedModel(result["checkpoint"])
        self.scores_ = {name: score for name, score in result.items() if name not in ("run", "checkpoint", "last")}
        return self

    def _columns_for(self, x: Any, **options: Any) -> dict[str, Array]:
        check_is_fitted(self)
        with _as_scikit_learn_fails():
            return self.model_.columns(self._inputs_to_predict(x), **options)

    def save(self, path: str | Path) -> None:
        """Write a checkpoint that the command line and `nnctl.load` open."""
        check_is_fitted(self)
        self.model_.save(path)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class for each row of a table, sentence, sequence or image, or else several yes-or-no labels."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        x, y = inputs_and_targets((X, y))
        names = list(target_columns(y))
        if is_multilabel(y):
            marks = y.toarray() if is_sparse(y) else np.asarray(y)
            self.classes_ = np.arange(len(names))
            self._marks_dtype = marks.dtype
            return self._fit(x, marks.astype(int), names, sample_weight, "multilabel")
        labels = column_or_1d(y if y is None else np.asarray(y), warn=True)  # which would turn Int64 into floats
        check_classification_targets(check_array(labels, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InvalidInputError("y has one class, but classification needs two or more")
        written = _as_cells(self.classes_)
        self._fit(x, written[indices], names, sample_weight, "classification")
        if lost := set(written.tolist()) - set(self.model_.classes or ()):
            raise InvalidInputError(f"the label {lost.pop()!r} is empty, or is only another spelling of some label")
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        check_is_fitted(self)
        if lists_labels(self.model_.task):
            return (self.predict_proba(X) > THRESHOLD).astype(self._marks_dtype)
        places = {label: place for place, label in enumerate(_as_cells(self.classes_).tolist())}
        labels = self._columns_for(X)["prediction"].tolist()
        return np.asarray(self.classes_[[places[label] for label in labels]])

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """(rows, classes), in the order of `classes_`."""
        _, *columns = self._columns_for(X).values()
        if lists_labels(self.model_.task):
            return np.stack(columns, axis=1, dtype=np.float64)
        by_label = dict(zip(self.model_.classes or (), columns, strict=True))
        in_order = [by_label[label] for label in _as_cells(self.classes_).tolist()]
        probabilities = np.stack(in_order, axis=1, dtype=np.float64)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts one or several numbers for each row of a table, sentence, sequence or image."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        if y is None:
            raise InvalidInputError("Regressor requires y to be passed, but the target y is None")
        x, y = inputs_and_targets((X, y))
        names = list(target_columns(y))
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._row_shape = y.shape[1:]
        return self._fit(x, y, names, sample_weight, "regression")

    def _stacked(self, columns: dict[str, Array], prefix: str) -> Array:
        own = [column for name, column in columns.items() if name.startswith(prefix)]
        return np.column_stack(own).astype(np.float64).reshape(-1, *self._row_shape)

    def predict(self, X: Any) -> Array:  # noqa: N803
        return self._stacked(self._columns_for(X), "prediction")

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:  # noqa: N803
        """Lower and upper bounds that cover this share of new rows."""
        columns = self._columns_for(X, interval=coverage)
        return self._stacked(columns, "lower"), self._stacked(columns, "upper")
