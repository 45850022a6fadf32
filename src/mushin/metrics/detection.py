"""The detection battery: COCO's box metrics, computed by faster-coco-eval."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from mushin.core.errors import UsageError
from mushin.core.extras import import_extra
from mushin.metrics.base import Array, Metric, as_array, require_finite

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]

_OPTIONAL = ("iscrowd", "area")


def detection(box_format: BoxFormat = "xyxy") -> list[Metric]:
    """COCO's mean average precision and recall, overall and by object size."""
    return [CocoBoxes(box_format)]


class CocoBoxes:
    """COCO's twelve numbers. Those for a size that no true box has are undefined."""

    names: tuple[str, ...] = (
        *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
        *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
    )

    def __init__(self, box_format: BoxFormat) -> None:
        self._box_format = box_format
        self._found: list[dict[str, Array]] = []
        self._true: list[dict[str, Array]] = []

    def check(self) -> None:
        """Ask for the extra before any model runs."""
        import_extra("faster_coco_eval", "detection")

    def update(self, outputs: Any, targets: Any) -> None:
        """Take a dict for each image, or one dict of arrays padded with negative labels."""
        found = self._images(outputs, ("boxes", "labels", "scores"), "model's outputs")
        true = self._images(targets, ("boxes", "labels"), "targets")
        if len(found) != len(true):
            raise UsageError(f"The model gave boxes for {len(found)} of {len(true)} images.")
        if any((image["boxes"][:, 2:] < 0).any() for image in true):
            raise UsageError(
                f"Read as {self._box_format}, a target box has a negative width or height. "
                "Pass box_format='xyxy', 'xywh' or 'cxcywh'."
            )
        self._found += found
        self._true += true

    def compute(self) -> dict[str, float]:
        """Match the boxes of all images."""
        coco = import_extra("faster_coco_eval", "detection")
        true_boxes = np.concatenate([image["boxes"] for image in self._true])
        if not len(true_boxes):
            raise UsageError("No image has a target box, so there is nothing to detect.")
        labels = np.unique(np.concatenate([image["labels"] for image in self._true]))
        evaluation = coco.COCOeval_faster(
            coco.COCO(_coco_dataset(self._true, labels)),
            coco.COCO(_coco_dataset(self._found, labels)),
            "bbox",
        )
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        values = np.where(evaluation.stats[:12] < 0, np.nan, evaluation.stats[:12])
        if true_boxes.max() <= 1 and not any("area" in image for image in self._true):
            values[3:6] = values[9:12] = np.nan  # Sizes are in pixels; these boxes are not.
        return dict(zip(self.names, values.tolist(), strict=True))

    def _images(self, batch: Any, keys: tuple[str, ...], what: str) -> list[dict[str, Array]]:
        images = [batch] if isinstance(batch, Mapping) else batch
        if not all(isinstance(image, Mapping) and set(keys) <= set(image) for image in images):
            raise UsageError(f"For detection, the {what} need a dict of {keys} for each image.")
        if isinstance(batch, Mapping):
            present = [key for key in (*keys, *_OPTIONAL) if key in batch]
            columns = zip(*(batch[key] for key in present), strict=True)
            images = [dict(zip(present, values, strict=True)) for values in columns]
        return [self._image(image, keys, what) for image in images]

    def _image(
        self, image: Mapping[str, Any], keys: tuple[str, ...], what: str
    ) -> dict[str, Array]:
        boxes = as_array(image["boxes"]).astype(np.float64)
        wanted = keys[1:] if "scores" in keys else (*keys[1:], *_OPTIONAL)
        columns = {key: as_array(image[key]).ravel() for key in wanted if key in image}
        if (boxes.size and boxes.shape[1:] != (4,)) or any(
            4 * len(column) != boxes.size for column in columns.values()
        ):
            raise UsageError(f"The {what} need (n, 4) boxes, and n of each of {tuple(columns)}.")
        real = columns["labels"] >= 0
        columns = {key: column[real] for key, column in columns.items()}
        columns["boxes"] = boxes = boxes.reshape(-1, 4)[real]
        for column in columns.values():
            require_finite(column, what)
        if self._box_format == "xyxy":
            boxes[:, 2:] -= boxes[:, :2]
        elif self._box_format == "cxcywh":
            boxes[:, :2] -= boxes[:, 2:] / 2
        return columns


def _coco_dataset(images: list[dict[str, Array]], labels: Array) -> dict[str, Any]:
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images):
        boxes = np.hstack([image["boxes"][:, :2], image["boxes"][:, 2:].clip(min=0)])
        columns = {
            "bbox": boxes,
            "category_id": image["labels"].astype(int),
            "area": image.get("area", boxes[:, 2] * boxes[:, 3]).astype(float),
            "iscrowd": image.get("iscrowd", np.zeros(len(boxes))).astype(int),
            "score": image.get("scores", np.ones(len(boxes))).astype(float),
        }
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            annotation = dict(zip(columns, values, strict=True))
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
    return {
        "images": [{"id": image_id} for image_id in range(len(images))],
        "categories": [{"id": int(label)} for label in labels],
        "annotations": annotations,
    }
