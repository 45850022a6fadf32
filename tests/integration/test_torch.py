"""Torch models, loaders and torchmetrics, for real; torchmetrics is also a second oracle."""

from pathlib import Path

import numpy as np
import pytest
from flax import nnx

from mushin import CodeChangedError, cell_dir, multirun, sweep
from mushin.benchmark import Study, compare, evaluate

pytestmark = pytest.mark.integration

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 4))
Y = (X[:, :3] + RNG.normal(size=(100, 3)) / 2).argmax(axis=1)


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def tm():
    import torchmetrics

    return torchmetrics


def scores_of(model, data, task=None, **options):
    scores = evaluate({"m": model}, data, task, **options)
    return {name: values.item() for name, values in scores.items()}


def identity(x):
    return x


def network(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.9), nn.Linear(8, 3))


def loader(torch):
    data = torch.utils.data.TensorDataset(torch.tensor(X, dtype=torch.float32), torch.tensor(Y))
    return torch.utils.data.DataLoader(data, batch_size=33, shuffle=True)


def test_a_module_runs_in_eval_mode_and_is_left_as_it_was(torch, tm):
    model = network(torch)
    model[0].eval()
    scores = scores_of(model, loader(torch))
    assert [part.training for part in model] == [False, True, True, True]
    assert model[1].num_batches_tracked == 0

    probabilities = model.eval()(torch.tensor(X).float()).softmax(1).detach()
    given, multiclass = (probabilities, torch.tensor(Y), 3), tm.functional.classification
    wanted = {
        "accuracy": multiclass.multiclass_accuracy(*given, average="micro"),
        "f1": multiclass.multiclass_f1_score(*given),
        "precision": multiclass.multiclass_precision(*given),
        "recall": multiclass.multiclass_recall(*given),
        "auroc": multiclass.multiclass_auroc(*given),
        "ece": multiclass.multiclass_calibration_error(*given),
    }
    assert scores == pytest.approx({name: float(x) for name, x in wanted.items()}, abs=1e-6)


def test_frameworks_mix_in_one_comparison(torch):
    methods = {
        "torch": [network(torch), network(torch).to(torch.bfloat16)],
        "nnx": [nnx.Linear(4, 3, rngs=nnx.Rngs(seed)) for seed in range(2)],
    }
    from_loader, from_arrays = (compare(methods, data).data for data in (loader(torch), (X, Y)))
    np.testing.assert_allclose(from_loader.to_dataarray(), from_arrays.to_dataarray(), atol=1e-3)


def test_torchmetrics_get_probabilities_and_keep_their_direction(torch, tm):
    logits = X[:, :3].copy()
    logits[:10] = abs(X[:10, :3]) % 1  # Alone, torchmetrics takes this batch for probabilities.
    used = tm.classification.MulticlassCalibrationError(3)
    used.update(torch.rand(5, 3), torch.zeros(5, dtype=torch.long))
    collection = tm.MetricCollection({"macro_f1": tm.F1Score("multiclass", num_classes=3)})
    metrics = {"gap": used, "ece": "ece", "accuracy": "accuracy", "group": collection}
    scores = scores_of(identity, (logits, Y), metrics=metrics, batch_size=10)
    assert scores["min:gap"] == pytest.approx(scores["ece"], abs=1e-6)
    assert scores["macro_f1"] == pytest.approx(scores["accuracy"])
    assert used.update_count == 1


@pytest.mark.parametrize("columns", [[0], [0, 1]])
def test_binary_torchmetrics(tm, columns):
    metrics = {"theirs": tm.classification.BinaryAUROC(), "auroc": "auroc"}
    scores = scores_of(identity, (X[:, columns], (Y == 0) * 1), metrics=metrics, batch_size=3)
    assert scores["theirs"] == pytest.approx(scores["auroc"])


def test_multi_label_torchmetrics(tm):
    targets = np.eye(4, dtype=int)[Y]
    targets[50:, 3] = 1
    metrics = {"hits": tm.classification.MultilabelAccuracy(4)}
    scores = scores_of(identity, (X, targets), metrics=metrics, batch_size=1)
    assert scores["hits"] == pytest.approx(np.mean((X > 0) == targets))


def test_regression_and_retrieval_torchmetrics(tm):
    metrics = {"theirs": tm.MeanSquaredError(), "mse": "mse"}
    scores = scores_of(identity, (X[:, :1], X[:, 1]), "regression", metrics=metrics, batch_size=7)
    assert scores["min:theirs"] == pytest.approx(scores["mse"])

    data = np.exp(X[:, 0]), (Y == 0, np.arange(100) % 9)
    metrics = {"theirs": tm.retrieval.RetrievalMAP(), "ours": "retrieval_map"}
    scores = scores_of(identity, data, "retrieval", metrics=metrics, batch_size=7)
    assert scores["theirs"] == pytest.approx(scores["ours"])


def test_segmentation_with_channels_first(torch, tm):
    model, images = torch.nn.Conv2d(3, 5, 1), torch.randn(7, 3, 6, 8)
    masks = torch.randint(4, (7, 6, 8))
    masks[:, 0] = 255
    theirs = tm.classification.MulticlassJaccardIndex(5, ignore_index=255)
    options = {"metrics": {"miou": "miou", "theirs": theirs}, "ignore_index": 255, "batch_size": 3}
    scores = scores_of(model, (images, masks), "segmentation", **options)
    wanted = float(theirs(model(images), masks))
    assert scores == pytest.approx({"miou": wanted, "theirs": wanted})


def test_a_detector_takes_and_gives_lists(torch):
    class Detector(torch.nn.Module):
        def forward(self, images):
            box = [torch.tensor([[0.0, 0, *image.shape[1:]]]) for image in images]
            return [{"boxes": b, "labels": torch.ones(1), "scores": torch.ones(1)} for b in box]

    images = [torch.zeros(3, side, side) for side in (20, 50, 100)]
    box = torch.tensor([[0.0, 0, 50, 50]])
    examples = [(image, {"boxes": box, "labels": torch.tensor([1])}) for image in images]
    batches = torch.utils.data.DataLoader(
        examples, batch_size=2, collate_fn=lambda batch: tuple(zip(*batch, strict=True))
    )
    assert scores_of(Detector(), batches, "detection")["mar_100"] == pytest.approx(1 / 3)


def test_audio_and_multiscale_ssim_agree_with_torchmetrics(torch, tm):
    clean = torch.randn(3, 500) + 0.3
    noisy = clean + torch.randn(3, 500)
    audio = tm.functional.audio
    assert scores_of(identity, (noisy, clean), "audio", metrics=["si_sdr", "si_snr"]) == (
        pytest.approx(
            {
                "si_sdr": float(audio.scale_invariant_signal_distortion_ratio(noisy, clean).mean()),
                "si_snr": float(audio.scale_invariant_signal_noise_ratio(noisy, clean).mean()),
            },
            abs=1e-4,
        )
    )
    clean = torch.rand(1, 3, 192, 192)
    noisy = (clean + torch.randn_like(clean) / 5).clip(0, 1)
    theirs = tm.functional.image.multiscale_structural_similarity_index_measure
    found = scores_of(identity, (noisy, clean), "image_quality")["ms_ssim"]
    # It pads the borders, where the paper leaves them out.
    assert found == pytest.approx(float(theirs(noisy, clean, data_range=1.0)), abs=2e-3)


def test_a_study_with_torch_checkpoints_resumes(torch, tm):
    def train(seed):
        torch.manual_seed(seed)
        torch.save(network(torch).state_dict(), path := cell_dir() / "model.pt")
        return path

    def load(path):
        model = network(torch)
        model.load_state_dict(torch.load(path))
        return model

    def run():
        metrics = {"theirs": tm.Accuracy("multiclass", num_classes=3), "accuracy": "accuracy"}
        study = Study({"net": train}, load, 2, loader(torch), metrics=metrics)
        return study.run(working_dir="study", resume=True).data

    first = run()
    np.testing.assert_allclose(first["theirs"], first["accuracy"], atol=1e-6)
    for path in first["checkpoint"].values.flat:
        Path(path).unlink()
    assert run().equals(first)


def test_torchs_default_dtype_reaches_workers_and_counts_as_code(torch):
    @sweep(working_dir="w", resume=True)
    def task(seed):
        import torch

        return torch.ones(()) / 3

    seeds = multirun([0, 1])
    torch.set_default_dtype(torch.float64)
    try:
        assert task.run(seed=seeds, workers=2)["score"].values.tolist() == [1 / 3] * 2
    finally:
        torch.set_default_dtype(torch.float32)
    with pytest.raises(CodeChangedError, match="torch's default dtype"):
        task.run(seed=seeds)


def test_a_task_that_sets_torchs_backends_runs_on_workers(torch, project):
    project.write(
        "train.py",
        """
        import torch, mushin
        @mushin.sweep
        def task(seed):
            torch.backends.cudnn.deterministic = True
            return int(torch.backends.cudnn.deterministic)
        print(task.run(seed=mushin.multirun(range(2)), workers=2).score.data)
        """,
    )
    assert project.run("train.py").stdout == "[1 1]\n"
