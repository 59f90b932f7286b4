"""Write patches.h5 and photo.h5 from photographs that scikit-image ships. See README.md for the credits."""

from pathlib import Path

import h5py
import numpy as np
from skimage import color, data

PATCHES, SIDE, TILE = 10_000, 8, 32


def whitened(photograph: np.ndarray) -> np.ndarray:
    """Olshausen and Field's filter: natural spectra fall as 1/f, so multiply by f, and fade out the top."""
    grey = color.rgb2gray(photograph) if photograph.ndim == 3 else photograph / 255
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, grey.shape), indexing="ij"))
    flat = np.fft.ifft2(np.fft.fft2(grey) * frequency * np.exp(-((frequency / 0.4) ** 4))).real[SIDE:-SIDE, SIDE:-SIDE]
    return flat / flat.std()


def save(name: str, x: np.ndarray, source: str) -> None:
    with h5py.File(Path(__file__).with_name(name), "w") as file:
        file.create_dataset("train/x", data=x, compression="gzip", shuffle=True, track_times=False)
        file.attrs["source"] = source


random = np.random.default_rng(0)
images = [whitened(load()) for load in (data.camera, data.astronaut, data.coffee, data.chelsea, data.rocket)]
windows = [np.lib.stride_tricks.sliding_window_view(image, (SIDE, SIDE)) for image in images]
patches = np.array([each[tuple(random.integers(each.shape[:2]))] for each in windows * (PATCHES // len(windows))])
patches -= patches.mean(axis=(1, 2), keepdims=True)
patches = 0.5 + 0.4 * (patches / (3 * patches.std())).clip(-1, 1)
save("patches.h5", patches.astype("float16"), "camera, astronaut, coffee, chelsea and rocket, from scikit-image")

photo = data.astronaut()
tiles = photo.reshape(-1, TILE, photo.shape[1] // TILE, TILE, 3).swapaxes(1, 2).reshape(-1, TILE, TILE, 3)
save("photo.h5", tiles, "NASA's portrait of Eileen Collins (public domain), from scikit-image")
