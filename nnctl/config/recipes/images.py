"""Networks for images: a pretrained backbone for few colour photographs, and otherwise convolutions from scratch."""

import math
import re
from typing import Any

from nnctl.config.recipes.base import WHY_BEST_EPOCH, WHY_ONE_CYCLE, DataSummary, Section, dense, dropout, layer_section
from nnctl.data.image_summary import ImageSummary
from nnctl.nn.layers.backbone import LICENCE, Backbone
from nnctl.ops.arrays import Shape, describe_shape

FEW_PHOTOGRAPHS = 20_000  # up to which their features take only minutes
SMALLEST_PHOTOGRAPH = 24  # pixels a side
BACKBONE = Backbone.model_construct(name="resnet50")
ENLARGED_BY = 96  # pixels a side. Small images score best well below the backbone's own size, and go faster there
# Words in the name of a class that may be a sign, which its mirror image is not.
HANDED = re.compile(
    "zero|one|two|three|four|five|six|seven|eight|nine|alpha|beta|gamma|alef|aleph|alif|left|right"
    "|(digit|num|number|letter|char|character|sign|symbol|glyph|upper|lower|cap|capital|small)s?"
)
NO_NAME = re.compile(r"\w{0,2}|class|label|sample|category|type|img|image")


def is_image(shape: Shape) -> bool:
    return len(shape) in (2, 3) and min(shape[:2]) >= 8


def _convolution(filters: int) -> dict[str, Any]:
    return {"type": "conv2d", "filters": filters, "kernel": 3, "padding": "same"}


def convolutional(shape: Shape) -> Section:
    layers: list[dict[str, Any]] = []
    side, filters = min(shape[:2]), 16 if max(shape[:2]) > 16 else 32
    while side > 4:
        layers += [_convolution(filters), {"type": "batch_norm", "activation": "relu"}, {"type": "max_pool", "size": 2}]
        side, filters = side // 2, min(128, 2 * filters)
    why = f"Images of {describe_shape(shape)}: convolve and halve until little is left, then classify."
    return layer_section(why, *layers, dense(128), dropout(0.3), dense())


def _are_photographs(images: ImageSummary) -> bool:
    return images.is_colour and min(images.shape[:2]) >= SMALLEST_PHOTOGRAPH


def _may_be_mirrored(found: DataSummary) -> bool:
    """Only where each label is a word. A number or a code may well stand for a digit or a letter."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).lower() for label in found.head.labels or [""])
    names = [re.findall(r"[^\W\d_]+", label) for label in spaced]
    return all(not all(map(NO_NAME.fullmatch, words)) and not any(map(HANDED.fullmatch, words)) for words in names)


def _augmentation(found: DataSummary, images: ImageSummary) -> list[Section]:
    """None for quantities, which may be places, angles or amounts of light."""
    side = min(images.shape[:2])
    if "augment" in found.data or not found.head.predicts_labels:
        return []
    if not _are_photographs(images):
        augment: dict[str, Any] = {"shift": side // 16} | ({"rotate": 10} if found.rows < FEW_PHOTOGRAPHS else {})
        why = "Training images are moved a little, but not mirrored, since they may be digits or letters."
        return [Section(why, {"data": {"augment": augment}})] if augment["shift"] else []
    augment = {"shift": side // 8, "brightness": 0.3, "contrast": 0.3, "cutout": 0.3}
    why = "Training images are changed at random, so that they are harder to learn by heart."
    if _may_be_mirrored(found):
        return [
            Section(f"{why} Remove `flip` if left and right matter.", {"data": {"augment": {"flip": True} | augment}})
        ]
    return [Section(f"{why} Add `flip: true` unless they may be digits or letters.", {"data": {"augment": augment}})]


def _training(optimizer: dict[str, Any], **train: object) -> list[Section]:
    why = WHY_BEST_EPOCH
    if "monitor" in train:
        why = "The last epochs are the most accurate, though their validation loss is not the least, so one is kept."
    return [
        Section(WHY_ONE_CYCLE, {"optimizer": optimizer, "schedule": "one_cycle"}),
        Section(why, {"train": train}),
    ]


def _has_other_columns(found: DataSummary) -> bool:
    return bool(found.schema and found.schema.image_column and len(found.schema.inputs) > 1)


def _pretrained(found: DataSummary, images: ImageSummary) -> list[Section]:
    side = max(images.file_size or images.shape[:2])
    size = min(BACKBONE.size, (side + ENLARGED_BY) // 32 * 32)
    why = (
        f"{found.rows:,} colour photographs are few, so a frozen network that learned from ImageNet gives their "
        f"features. `nnctl train` downloads its weights once: {BACKBONE.repository} from the Hugging Face Hub, "
        f"102 MB, under the {LICENCE} licence.\nTo train without them, write a config with `nnctl init --from-scratch`."
    )
    backbone = {"type": "backbone", "name": BACKBONE.name, "size": size}
    mixing = [dense(128), dropout(0.1)] if _has_other_columns(found) else [dropout(0.3)]
    epochs = min(60, max(10, math.ceil(15_000 / found.rows)))
    sections = [layer_section(why, backbone, *mixing, dense(init="zeros"))]
    if images.file_size:
        read_at = found.data["image"] | {"size": [min(each, size) for each in images.file_size]}
        sections.append(Section("", {"data": {"image": read_at}}))
    return sections + _training({"type": "adam", "lr": 0.003}, epochs=epochs, batch_size=32)


def _for_photographs(found: DataSummary, shape: Shape) -> list[Section]:
    layers: list[object] = []
    norm = {"type": "batch_norm", "activation": "relu"}
    side, filters = min(shape[:2]), 32 if max(shape[:2]) <= 48 else 16
    while side > 5:
        layers += [_convolution(filters), "max_pool", dict(norm)]
        side, filters = side // 2, min(128, 2 * filters)
    mixing = [dense(128)] if _has_other_columns(found) else []
    why = f"Photographs of {describe_shape(shape)}: convolve and halve until little is left, then average over it."
    network = layer_section(why, *layers, _convolution(128), norm, "global_avg_pool", *mixing, dense())
    epochs = min(100, max(10, math.ceil(200_000 / found.rows)))
    batch_size = 32 if found.rows < FEW_PHOTOGRAPHS else 128
    optimizer = {"type": "adamw", "lr": 0.005, "weight_decay": 0.1}
    if not found.head.classes:
        return [network, *_training(optimizer, epochs=epochs, batch_size=batch_size)]
    smoothed = {"type": "cross_entropy", "label_smoothing": 0.1}
    return [
        network,
        Section("Smoothed labels keep a long run from growing overconfident.", {"loss": smoothed}),
        *_training(optimizer, epochs=epochs, batch_size=batch_size, monitor="loss"),
    ]


def image_model(found: DataSummary, images: ImageSummary, plain: list[Section]) -> list[Section]:
    """`plain` is the recipe for any array of that shape."""
    if found.head.reconstructs:
        return plain
    if not _are_photographs(images):
        return _augmentation(found, images) + plain
    if found.rows < FEW_PHOTOGRAPHS and not found.from_scratch:
        return _pretrained(found, images)
    return _augmentation(found, images) + _for_photographs(found, images.shape)
