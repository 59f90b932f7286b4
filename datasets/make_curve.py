"""Write curve.h5: points of y = sin(2x) + x/2 on [-3, 3], with Gaussian noise of deviation 0.2."""

from pathlib import Path

import h5py
import numpy as np

random = np.random.default_rng(0)
with h5py.File(Path(__file__).with_name("curve.h5"), "w") as file:
    for split, rows in (("train", 500), ("test", 200)):
        x = random.uniform(-3, 3, rows)
        y = np.sin(2 * x) + x / 2 + random.normal(0, 0.2, rows)
        for key, values in (("x", x), ("y", y)):
            file.create_dataset(f"{split}/{key}", data=values.astype("float32"), track_times=False)
