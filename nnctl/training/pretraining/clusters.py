"""Filters from k-means and Gaussian mixtures.

With one variance s² for all clusters, the log-probability of cluster k is linear in x, up to a term
that they share: x · μ_k / s² − |μ_k|² / 2s² + ln π_k. A layer's unit k computes that, less its mean over k.
"""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from nnctl.ops.arrays import Array

VARIANCE_FLOOR = 0.01  # of the data's, so that no component collapses onto blank patches


def cluster_filters(
    x: Array, method: str, units: int, iterations: int, seed: int, *, as_probabilities: bool
) -> tuple[Array, Array, dict[str, Any]]:
    """The (inputs, units) weight, the bias, and a line for the log.

    Outputs are scaled to a deviation of 1, unless a softmax is to read them `as_probabilities`.
    """
    start = time.perf_counter()
    seed = seed % 2**32
    spread = float(x.var(axis=0).mean()) or 1.0
    # More threads would add partial sums in any order, and runs would not repeat.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if method == "kmeans":
            fit = KMeans(units, n_init=1, max_iter=iterations, random_state=seed).fit(x)
            means = fit.cluster_centers_
            priors = np.ones(units)
            objective = fit.inertia_ / len(x)
            variances = np.array(max(objective / x.shape[1], VARIANCE_FLOOR * spread))
        else:
            floor = VARIANCE_FLOOR * spread
            fit = GaussianMixture(
                units, covariance_type="diag", reg_covar=floor, max_iter=iterations, random_state=seed
            )
            means = fit.fit(x.astype(np.float64)).means_
            priors = fit.weights_
            objective = -fit.lower_bound_
            variances = priors @ fit.covariances_
    weight = (means / variances).T
    bias = np.log(priors) - (means.T * weight).sum(axis=0) / 2
    weight = weight - weight.mean(axis=1, keepdims=True)
    bias = bias - bias.mean()
    scale = 1.0 if as_probabilities else float((x[:: len(x) // 10_000 + 1] @ weight + bias).std()) or 1.0
    record = {"epoch": int(fit.n_iter_), "objective": float(objective), "seconds": time.perf_counter() - start}
    return weight / scale, bias / scale, record
