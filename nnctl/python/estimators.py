"""scikit-learn estimators that train what `nnctl init` would write."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, column_or_1d, validate_data

from nnctl.api.init import starter
from nnctl.api.predict import TrainedModel
from nnctl.data.readers.given import Given, GivenArrays, GivenTable, as_standard_input, target_columns
from nnctl.data.readers.objects import python_cells
from nnctl.errors import InputError, StoppedError
from nnctl.events import ignore
from nnctl.file_settings import STANDARD_INPUT
from nnctl.ops.arrays import Array
from nnctl.python.training import assignments, train

KEYS = {
    "layers": "layers",
    "lr": "optimizer.lr",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "ensemble": "train.ensemble",
}
WEIGHT = "sample_weight"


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


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Whatever is None is left to `nnctl init`. `settings` maps further keys, such as `optimizer.type`, to values."""

    task: ClassVar[str]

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
        tags.input_tags.three_d_array = True
        return tags

    def _inputs(self, x: Any, *, reset: bool) -> Any:
        """An Arrow table, or an array of images or sequences."""
        if hasattr(x, "columns"):
            validate_data(self, x, reset=reset, skip_check_array=True)
        else:
            is_text = not hasattr(x, "toarray") and all(isinstance(row, str) for row in np.asarray(x, object)[:1])
            rows = np.asarray(x, object)[:, None] if is_text else x
            x = validate_data(self, rows, reset=reset, dtype=None, ensure_all_finite="allow-nan", allow_nd=True)
            if x.ndim > 2:
                return x
        table = python_cells(x, index=()).table
        if reset:
            self._columns: list[str] = table.column_names
        return table.rename_columns(self._columns)

    def _overrides(self) -> list[str]:
        seed = self.random_state
        values = {"seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)}
        values |= {key: value for name, key in KEYS.items() if (value := getattr(self, name)) is not None}
        return assignments(values | (self.settings or {}))

    def _training_data(self, x: Any, y: Array, names: list[str], sample_weight: Any) -> tuple[Given, dict[str, Any]]:
        """With the keys of the config's `data` block that say which is which."""
        x = self._inputs(x, reset=True)
        weights = {} if sample_weight is None else {WEIGHT: _check_sample_weight(sample_weight, y)}
        if isinstance(x, np.ndarray):
            return GivenArrays(x=x, y=y, **weights), {"x": "x", "y": "y", "weight": WEIGHT if weights else None}
        beside = {_unused(name, self._columns): each for name, each in (target_columns(y, names) | weights).items()}
        table = GivenTable.of(x, beside)
        targets, weight = list(beside)[: len(names)], list(beside)[-1] if weights else None
        return table, {"y": targets, "weight": weight, **table.keeping_labels(targets[0], {})}

    def _fit(self, x: Any, y: Array, names: list[str], sample_weight: Any) -> Self:
        with _as_scikit_learn_fails(), TemporaryDirectory() as folder:
            data, keys = self._training_data(x, y, names, sample_weight)
            overrides = self._overrides()
            of_data = assignments({f"data.{key}": value for key, value in keys.items() if value})
            of_data += [each for each in overrides if each.startswith("data.")]
            with as_standard_input(data):
                config = yaml.safe_load(starter([STANDARD_INPUT], (), self.task, of_data, ignore))
                result = train(config, overrides, folder, progress=bool(self.verbose))
            self.model_ = TrainedModel(result["checkpoint"])
        self.scores_ = {name: score for name, score in result.items() if name not in ("run", "checkpoint", "last")}
        return self

    def _columns_for(self, x: Any, **options: Any) -> dict[str, Array]:
        check_is_fitted(self)
        with _as_scikit_learn_fails():
            return self.model_.columns(self._inputs(x, reset=False), **options)

    def save(self, path: str | Path) -> None:
        """Write a checkpoint that the command line and `nnctl.load` open."""
        check_is_fitted(self)
        self.model_.save(path)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts one class for each row of a table, sentence, sequence or image."""

    task = "classification"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        names = list(target_columns(y))[:1]
        y = column_or_1d(y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InvalidInputError("y has one class, but classification needs two or more")
        self._fit(X, y, names, sample_weight)
        if lost := set(self.classes_.tolist()) - set(self.model_.classes or ()):
            raise InvalidInputError(f"the label {lost.pop()!r} is empty, or differs from another only in its spaces")
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        labels = self._columns_for(X)["prediction"]
        return labels.astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """(rows, classes), in the order of `classes_`."""
        _, *columns = self._columns_for(X).values()
        by_label = dict(zip(self.model_.classes or (), columns, strict=True))
        probabilities = np.stack([by_label[label] for label in self.classes_.tolist()], axis=1, dtype=np.float64)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts one or several numbers for each row of a table, sentence, sequence or image."""

    task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        if y is None:
            raise InvalidInputError("Regressor requires y to be passed, but the target y is None")
        names = list(target_columns(y))
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._row_shape = y.shape[1:]
        return self._fit(X, y, names, sample_weight)

    def _stacked(self, columns: dict[str, Array], prefix: str) -> Array:
        own = [column for name, column in columns.items() if name.startswith(prefix)]
        return np.column_stack(own).astype(np.float64).reshape(-1, *self._row_shape)

    def predict(self, X: Any) -> Array:  # noqa: N803
        return self._stacked(self._columns_for(X), "prediction")

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:  # noqa: N803
        """Lower and upper bounds that cover this share of new rows."""
        columns = self._columns_for(X, interval=coverage)
        return self._stacked(columns, "lower"), self._stacked(columns, "upper")
