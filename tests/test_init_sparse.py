import numpy as np
import yaml
from scipy import sparse

from nnctl.api.init import init


def test_a_sparse_matrix_is_scaled_by_its_range():
    sparse.save_npz("rows.npz", sparse.csr_matrix(np.eye(30)))
    assert yaml.safe_load(init(["rows.npz"]))["data"]["normalize"] == "minmax"
    assert yaml.safe_load(init(["rows.npz"], overrides=["data.normalize=none"]))["data"]["normalize"] == "none"
