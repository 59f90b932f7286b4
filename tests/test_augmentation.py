"""Crops, rotations, changes of light and cut-outs."""

import numpy as np
import pytest
from helpers import dense, fit, same_weights, write_config, write_h5
from image_helpers import photographs
from scipy.ndimage import affine_transform

from nnctl.api.train import train
from nnctl.data.augmentation import Augmentation
from nnctl.data.distortions import Draws, distorted, random_draws
from nnctl.data.scaling import IDENTITY, Scaling
from nnctl.data.settings import Augment
from nnctl.errors import InputError
from nnctl.execution.executor import Executor

ALL = {"flip": True, "shift": 1, "crop": 0.5, "rotate": 20, "brightness": 0.3, "contrast": 0.3, "cutout": 0.4}
SHAPE = (8, 10, 3)
X = np.random.default_rng(0).uniform(0.1, 1, (50, *SHAPE))


def changed(scaling=IDENTITY, step=1, compiled=False, x=X, **keys):
    with Executor(2) as executor:
        augmentation = Augmentation(Augment(**keys), SHAPE, scaling, 0, executor)
        stack = augmentation.change(x.reshape(1, len(x), -1).copy(), [step], len(x), slice(None), compiled=compiled)
    return stack.reshape(x.shape)


def test_a_crop_that_is_turned_is_sampled_as_by_scipy():
    augment = Augment(crop=0.3, rotate=45)
    draws = random_draws(SHAPE[:2], augment, 0, 1, len(X))
    for image, ours, (height, width, down, across, angle, *_) in zip(
        X, distorted(X, draws, augment, np.zeros(3)), draws, strict=True
    ):
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [height, width]
        centre = np.array([3.5, 4.5])
        offset = centre + np.array([down, across]) - matrix @ centre
        assert ours[..., 1] == pytest.approx(affine_transform(image[..., 1], matrix, offset, order=1, mode="nearest"))


def test_draws_fill_their_ranges_and_crops_stay_inside():
    draws = Draws(*random_draws((8, 10), Augment(**ALL), 0, 1, 5000).T)
    area = draws.crop_height * draws.crop_width
    ranges = [(each.min(), each.max()) for each in (area, np.degrees(draws.angle), draws.brightness)]
    assert np.array(ranges) == pytest.approx(np.array([(0.5, 1), (-20, 20), (0.7, 1.3)]), rel=0.01)
    assert (np.abs(draws.crop_down) + 4 * draws.crop_height).max() <= 4 + 1e-9
    assert (np.abs(draws.crop_across) + 5 * draws.crop_width).max() <= 5 + 1e-9


def test_light_and_cutouts():
    gains = changed(brightness=0.3) / X
    assert gains.std(axis=(1, 2, 3)) == pytest.approx(0)
    offset, factor = np.array([0.5, 0.4, 0.3]), np.array([2.0, 3, 4])
    standardised = changed(Scaling(offset.tolist(), factor.tolist()), x=(X - offset) * factor, brightness=0.3)
    assert standardised / factor + offset == pytest.approx(gains * X)  # black stays black under any scaling

    other = changed(contrast=0.3)
    assert other.mean(axis=(1, 2, 3)) == pytest.approx(X.mean(axis=(1, 2, 3)))
    assert 0.2 < np.abs(other.std(axis=(1, 2, 3)) / X.std(axis=(1, 2, 3)) - 1).max() <= 0.3

    blanked = (changed(cutout=0.5) != X).all(axis=3).sum(axis=(1, 2))
    assert 0 < blanked.min() < blanked.max() == 4 * 5  # less where it overlaps an edge


@pytest.mark.usefixtures("_all_is_compiled")
def test_compiled_changes_are_the_same_and_differ_by_step():
    assert changed(compiled=True, **ALL) == pytest.approx(changed(**ALL))
    assert changed(step=2, **ALL) != pytest.approx(changed(**ALL))


def test_a_run_resumes_exactly_and_a_gpu_agrees(cards):
    x, labels = photographs()
    write_h5(x=x, y=labels.astype("S"))
    keys = {"layers": [dense()], "data": {"augment": ALL, "normalize": "standard"}}
    whole = fit(**keys, train={"epochs": 4, "dtype": "float64", "batch_size": 8})
    assert same_weights(whole, train("config.yaml", ["train.device=cuda"]), tolerance=1e-9)
    train("config.yaml", ["train.epochs=2"], out="halves")
    assert same_weights(whole, train("config.yaml", out="halves", resume=True))
    assert not same_weights(whole, train("config.yaml", ["data.augment={flip: true, shift: 1}"]))


def test_sequences_are_not_turned():
    write_h5(x=X[:, 0], y=np.arange(len(X)) % 2)
    layers = [{"type": "conv1d", "filters": 2, "kernel": 3}, dense()]
    with pytest.raises(InputError, match="can only be flipped and shifted"):
        train(write_config(data={"augment": {"rotate": 5}}, layers=layers))
