"""The module under a plain Lightning Trainer."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from helpers import (
    NUM_KNOWN,
    fit_checkpoint,
    read_column,
    read_metrics,
    read_rows,
    run_command,
    run_failing_command,
    write_class_directories,
)
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from ittd import DiscoveryModule, InputError, StreamData
from ittd.core import storage
from ittd.methods.daa import DAA
from ittd.methods.l2p import L2P
from ittd.methods.threshold import Threshold
from ittd.vectors import normalize

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
NO_LOGGER = "--trainer.logger=false"


@dataclass
class NoNetwork(Threshold):
    name = "no_network"

    def build_network(self, dim, num_known, encoder):
        return None

    def project_features(self, features):
        return normalize(features)

    def calibrate(self, known, rng):
        return super().calibrate(known, rng) | {"notes": ["A line for the user."]}


@pytest.fixture
def data(embeddings):
    return StreamData(str(embeddings), num_known=NUM_KNOWN)


@pytest.fixture
def image_settings(tiny_vit):
    write_class_directories(Path("images/train"), range(3), 6, first_seed=100)
    write_class_directories(Path("images/test"), range(4), 3)
    settings = dict(flag.removeprefix("--model.").split("=") for flag in tiny_vit)
    return settings | {"image_size": 32}


def drop_timings(results):
    return {name: value for name, value in results[0].items() if "second" not in name}


@pytest.mark.parametrize("method", [DAA, NoNetwork])
def test_all_stages_run_and_all_checkpoint_loaders_agree(method, data):
    module, trainer = DiscoveryModule(method(), max_new_classes=3), Trainer(logger=CSVLogger("csv"))
    trainer.fit(module, data)
    path = trainer.checkpoint_callback.best_model_path
    validated = trainer.validate(module, data)
    results = drop_timings(trainer.test(module, data))
    events = [event for chunk in trainer.predict(module, data) for event in chunk.values()]

    assert trainer.global_step == (55 if method is DAA else 1)
    assert validated[0]["val/accuracy"] > 90 and results["post/KA"] > 80 and results["classes_discovered"] == 3
    assert len(events) == results["samples"] and any(event.is_new for event in events)
    logged = read_rows(Path(trainer.logger.log_dir), "metrics.csv")
    assert [float(row["post/KA"]) for row in logged if row["post/KA"]] == [results["post/KA"]]
    assert "max_new_classes: 3" in Path(trainer.logger.log_dir, "hparams.yaml").read_text()
    assert drop_timings(trainer.test(datamodule=data, ckpt_path="best")) == results
    assert drop_timings(Trainer().test(DiscoveryModule(), data, ckpt_path=path)) == results
    assert drop_timings(Trainer().test(DiscoveryModule.load_from_checkpoint(path), data)) == results
    assert Trainer().validate(DiscoveryModule(), data, ckpt_path=path) == validated
    assert read_metrics(run_command("test", f"--ckpt_path={path}", NO_LOGGER)) == pytest.approx(results)
    capped = DiscoveryModule.load_from_checkpoint(path, max_new_classes=1)
    assert Trainer().test(capped, data)[0]["classes_discovered"] == 1


def test_early_stopping_ends_a_fit_and_a_checkpoint_continues_it(data):
    trainer = Trainer(max_epochs=50, callbacks=[EarlyStopping("val/accuracy", mode="max", patience=2)])
    trainer.fit(DiscoveryModule(Threshold()), data)
    assert trainer.current_epoch < 10

    uninterrupted, resumed = DiscoveryModule(Threshold()), DiscoveryModule(Threshold())
    Trainer(max_epochs=12).fit(uninterrupted, data)
    Trainer(max_epochs=12).fit(resumed, data, ckpt_path=trainer.checkpoint_callback.best_model_path)
    assert torch.equal(resumed.network.weight, uninterrupted.network.weight)


def test_a_second_fit_keeps_the_weights_of_the_first(data):
    module, trainer = DiscoveryModule(Threshold()), Trainer()
    trainer.fit(module, data)
    weight = module.network.weight.clone()
    trainer.fit(module, data)
    assert torch.equal(module.network.weight, weight) and not torch.equal(weight, torch.eye(len(weight)))


@pytest.mark.parametrize("method, tune_blocks", [(L2P, 0), (Threshold, 1), (NoNetwork, 1)])
def test_a_checkpoint_from_within_a_fit_on_images_is_complete(method, tune_blocks, image_settings):
    module, data = DiscoveryModule(method(), tune_blocks=tune_blocks, **image_settings), StreamData("images")
    trainer = Trainer(max_steps=2, callbacks=[ModelCheckpoint(every_n_train_steps=1)])
    trainer.fit(module, data)
    trainer.test(module, data)
    run = run_command("test", f"--ckpt_path={trainer.checkpoint_callback.best_model_path}", NO_LOGGER)
    assert read_column(run, "score") == [f"{score:.4f}" for score in module.records["score"]]
    expected = drop_timings([module.results])
    trainer.test(module, data, ckpt_path="best")  # loads the encoder inside the Trainer's inference mode
    assert drop_timings([module.results]) == expected


def test_a_method_without_a_network_loads_any_checkpoint_but_saves_no_network(embeddings, prepare_method_case, capsys):
    method = f"--model.method={__name__}.NoNetwork"
    checkpoint = fit_checkpoint(
        method, f"--data.root={embeddings}", f"--data.num_known={NUM_KNOWN}", "--trainer.max_epochs=9"
    )
    assert "A line for the user." in capsys.readouterr().out
    expected = run_command("test", f"--ckpt_path={checkpoint}", NO_LOGGER)
    assert read_rows(
        run_command("test", f"--ckpt_path={prepare_method_case('daa').checkpoint}", method, NO_LOGGER)
    ) == read_rows(expected)
    assert "holds no network for daa" in run_failing_command("test", f"--ckpt_path={checkpoint}", "--config=method/daa")
    assert fit_checkpoint(f"--ckpt_path={checkpoint}") != checkpoint


@pytest.mark.parametrize("precision", ["bf16-true", "16-true", "bf16-mixed"])
def test_every_half_precision_fits_and_tests(precision, embeddings):
    flags = (f"--trainer.precision={precision}", NO_LOGGER)
    checkpoint = fit_checkpoint(f"--data.root={embeddings}", f"--data.num_known={NUM_KNOWN}", *flags)
    run = run_command("test", f"--ckpt_path={checkpoint}", *flags)
    assert read_metrics(run)["pre/KA"] > 90
    assert read_rows(run) == read_rows(run_command("test", f"--ckpt_path={checkpoint}", NO_LOGGER))


def test_gradients_through_a_float16_encoder_are_scaled(image_settings):
    class RecordLossScale(Callback):
        def on_before_backward(self, trainer, module, loss):
            loss.register_hook(lambda gradient: scales.append(gradient.item()))

    scales = []
    module = DiscoveryModule(Threshold(), tune_blocks=1, precision="float16", **image_settings)
    Trainer(max_steps=2, callbacks=[RecordLossScale()], enable_checkpointing=False).fit(module, StreamData("images"))
    assert min(scales) > 1000 and all(values.isfinite().all() for values in module.tuned)


def test_the_encoder_is_placed_only_on_the_trainers_device(prepare_method_case, monkeypatch):
    """Placing rounds the weights to the device's precision, which cannot be undone."""
    case, devices = prepare_method_case("l2p"), []
    monkeypatch.setattr(
        "ittd.encoders.Encoder.move_to_device", lambda self, device, precision: devices.append(device.type)
    )
    module = DiscoveryModule.load_from_checkpoint(case.checkpoint)
    module.prepare("test", StreamData(case.root, NUM_KNOWN), torch.device("meta"))
    assert devices == ["meta"]


def test_a_trainer_that_cannot_work_is_refused(data):
    with pytest.raises(InputError, match="64-true is not supported"):
        Trainer(precision="64-true").fit(DiscoveryModule(), data)


@pytest.mark.parametrize("precision", ["32-true", "bf16-true", "16-true"])
def test_the_trainer_keeps_its_plugin_and_settings(precision, data):
    def get_settings():
        connector = trainer._accelerator_connector
        intervals = trainer.val_check_interval, trainer.check_val_every_n_epoch
        return trainer.precision_plugin, trainer.max_steps, intervals, connector.use_distributed_sampler

    module, trainer = DiscoveryModule(Threshold()), Trainer(precision=precision, logger=False)
    expected = get_settings()
    trainer.fit(module, data)
    (results,) = trainer.test(module, data)

    assert get_settings() == expected and trainer.max_epochs == 1000  # Lightning's expected default
    assert trainer.global_step == 55 and module.network.weight.dtype == torch.float32
    assert results["post/KA"] == pytest.approx(module.results["post/KA"])


def test_an_explicit_limit_of_1000_epochs_is_not_the_default_schedule(data):
    module = DiscoveryModule(Threshold())
    Trainer(max_epochs=1000, callbacks=[EarlyStopping("val/accuracy", mode="max", patience=1)]).fit(module, data)
    assert module.total_steps == 1000


def test_freeze_stops_gradients_and_stream_updates(data):
    module, trainer = DiscoveryModule(DAA()), Trainer(logger=False)
    trainer.fit(module, data)
    assert module.freeze() is module and not module.training
    assert {parameter.requires_grad for parameter in module.parameters()} == {False}
    assert trainer.test(module, data)[0]["classes_discovered"] == 0
    assert {parameter.requires_grad for parameter in module.unfreeze().parameters()} == {True}
    assert trainer.test(module, data)[0]["classes_discovered"] > 0


@pytest.mark.parametrize("defect", ["missing", "unexpected", "reshaped"])
def test_strict_decides_whether_mismatched_weights_are_loaded(defect, prepare_method_case, data):
    state = storage.load_payload(prepare_method_case("daa").checkpoint, "checkpoint")
    weights = state["trained"]["network"]
    expected_projection = weights["weight"].clone()
    if defect == "missing":
        del weights["classifier"]
    else:
        weights["classifier" if defect == "reshaped" else "bias"] = torch.zeros(3)
    storage.save_payload(Path("changed.ckpt"), "checkpoint", state)

    with pytest.raises(InputError, match=r"(classifier|bias) do not match"):
        DiscoveryModule.load_from_checkpoint("changed.ckpt")
    module = DiscoveryModule.load_from_checkpoint("changed.ckpt", strict=False)
    assert Trainer(logger=False).test(module, data)[0]["pre/KA"] > 90
    assert torch.equal(module.model.network.weight, expected_projection)


def test_strict_applies_to_the_weights_of_a_subclass(prepare_method_case):
    class ExtendedModule(DiscoveryModule):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.head = torch.nn.Linear(2, 2)

    checkpoint = prepare_method_case("daa").checkpoint
    with pytest.raises(RuntimeError, match=r"Missing key.*head\.weight"):
        ExtendedModule.load_from_checkpoint(checkpoint, strict=True)
    assert ExtendedModule.load_from_checkpoint(checkpoint, strict=False).model.method.name == "daa"
