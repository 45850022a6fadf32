import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mushin.core.errors import UsageError


def sample():
    """Boxes as xywh, with images that lack true or found ones, tied scores and crowds."""
    rng = np.random.default_rng(0)
    found, true = [], []
    for image in range(16):
        count = 0 if image % 5 == 0 else 6
        boxes = np.c_[rng.uniform(0, 200, (count, 2)), rng.uniform(5, 150, (count, 1)).repeat(2, 1)]
        labels = rng.integers(3, size=count)
        true.append({"boxes": boxes, "labels": labels, "iscrowd": rng.random(count) < 0.1})
        boxes = np.r_[boxes * rng.uniform(0.9, 1.1, boxes.shape), rng.uniform(5, 99, (2, 4))]
        guess = {"boxes": boxes, "labels": np.r_[labels, 0, 7], "scores": rng.random(count + 2)}
        guess["scores"] = guess["scores"].round(1)
        found.append({key: value[: 0 if image % 4 == 0 else None] for key, value in guess.items()})
    return found, true


def pycocotools(found, true):
    def annotations(images):
        rows = [
            {"image_id": at, "bbox": box.tolist(), "area": box[2] * box[3]}
            | {"category_id": int(image["labels"][n])}
            | ({"score": image["scores"][n]} if "scores" in image else {})
            | ({"iscrowd": int(image["iscrowd"][n])} if "iscrowd" in image else {})
            for at, image in enumerate(images)
            for n, box in enumerate(image["boxes"])
        ]
        return [{"id": number, **row} for number, row in enumerate(rows, start=1)]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": at} for at in range(len(true))],
        "categories": [{"id": label} for label in range(8)],
        "annotations": annotations(true),
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(annotations(found)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats.tolist()


def with_boxes(images, change):
    return [{**image, "boxes": change(image["boxes"])} for image in images]


FORMATS = {
    "xywh": np.asarray,
    "xyxy": lambda b: np.c_[b[:, :2], b[:, :2] + b[:, 2:]],
    "cxcywh": lambda b: np.c_[b[:, :2] + b[:, 2:] / 2, b[:, 2:]],
}


@pytest.mark.parametrize("box_format", FORMATS)
def test_matches_pycocotools(score, box_format, capsys):
    given = [with_boxes(images, FORMATS[box_format]) for images in sample()]
    scores = score("detection", *given, box_format=box_format)
    assert capsys.readouterr() == ("", "")
    assert list(scores.values()) == pytest.approx(pycocotools(*sample()))


def test_padded_arrays_equal_lists(score):
    def padded(images):
        def pad(array):
            return np.r_[array, np.full((8 - len(array), *array.shape[1:]), -1)]

        return {key: np.stack([pad(image[key]) for image in images]) for key in images[0]}

    scores = score("detection", *map(padded, sample()), box_format="xywh")
    assert scores == score("detection", *sample(), box_format="xywh")


def test_finding_nothing_scores_zero_and_an_absent_size_is_undefined(score):
    true = [{"boxes": [[0, 0, 10, 10]], "labels": [1]}]
    scores = score("detection", [{"boxes": [], "labels": [], "scores": []}], true)
    assert scores["map"] == scores["map_small"] == 0
    assert np.isnan(scores["map_large"])


def test_normalized_boxes_have_no_sizes(score):
    given = [with_boxes(images, lambda boxes: boxes / 400) for images in sample()]
    scores = score("detection", *given, box_format="xywh")
    assert scores["map"] == pytest.approx(pycocotools(*sample())[0])
    assert np.isnan(scores["map_small"])


def test_the_wrong_box_format_is_noticed(score):
    with pytest.raises(UsageError, match="box_format"):
        score("detection", *sample())
