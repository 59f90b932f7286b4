"""Write digits.h5 from the copy of the UCI digits that scikit-learn ships. See README.md for the credit."""

from pathlib import Path

import h5py
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

digits = load_digits()
# Pixels count ink from 0 to 16; spread over a byte, they read as any other 8-bit image.
images = (digits.images * 255 / 16).round().astype("uint8")
x_train, x_test, y_train, y_test = train_test_split(
    images, digits.target.astype("uint8"), test_size=0.2, stratify=digits.target, random_state=0
)
with h5py.File(Path(__file__).with_name("digits.h5"), "w") as file:
    for key, values in {"train/x": x_train, "train/y": y_train, "test/x": x_test, "test/y": y_test}.items():
        file.create_dataset(key, data=values, compression="gzip", track_times=False)
    file.attrs["source"] = "E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits, UCI, CC BY 4.0"
