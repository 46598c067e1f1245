"""`check_method` and `ittd test` accept a correct method, and name the defect of an incorrect one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fit_checkpoint, read_metrics, read_rows, run_command, run_failing_command

from ittd import check_method
from ittd.methods.base import Method
from ittd.queries.base import QueryStrategy, Verdict
from ittd.vectors import class_sums, normalize


@dataclass
class MovingMeans(Method):
    name = "moving_means"

    def calibrate(self, known, rng):
        features, labels = known.samples()
        return {"means": normalize(class_sums(normalize(features), labels, len(known)))}

    def start(self, context):
        super().start(context)
        self.means = context.calibration["means"].copy()

    def logits(self, batch):
        return self.embed(batch) @ self.means.T

    def step(self, x):
        prediction = self.decide(self.logits([x])[0])
        self.means[prediction.class_id] += 0.1 * self.rng.random() * self.embed([x])[0]
        return prediction

    def add_class(self, x, text):
        return self.open_class(x) if self.has_room else None

    def open_class(self, x):
        self.means = np.vstack([self.means, self.embed([x])])
        return self.issue_id()


class IgnoresTheCap(MovingMeans):
    def add_class(self, x, text):
        return self.open_class(x)


class ForgetsAColumn(MovingMeans):
    def open_class(self, x):
        return self.issue_id()


class ChangesItsSamples(MovingMeans):
    def step(self, x):
        x.features /= 2
        return super().step(x)


class DrawsInLogits(MovingMeans):
    def logits(self, batch):
        return super().logits(batch) + 1e-6 * self.rng.random()


class UsesItsBatch(MovingMeans):
    def logits(self, batch):
        return super().logits(batch) * len(batch)


class DrawsWithoutASeed(MovingMeans):
    def start(self, context):
        super().start(context)
        self.rng = np.random.default_rng()


class HidesState(MovingMeans):
    def step(self, x):
        self._seen = getattr(self, "_seen", 0) + 1
        return super().step(x)._replace(score=1 / self._seen)

    def start(self, context):
        super().start(context)
        self._seen = 0


class KeepsAnObject(MovingMeans):
    def start(self, context):
        super().start(context)
        self.context = context


def test_a_correct_method_passes_and_is_not_modified():
    check_method(method := MovingMeans())
    assert vars(method) == {}


@pytest.mark.parametrize(
    "method_class, message",
    [
        (IgnoresTheCap, "has_room"),
        (ForgetsAColumn, "a column for each"),
        (ChangesItsSamples, "must not change its samples"),
        (DrawsInLogits, "draw no random number"),
        (UsesItsBatch, "rest of its batch"),
        (DrawsWithoutASeed, "One seed"),
        (HidesState, "continue exactly"),
        (KeepsAnObject, "plain data"),
    ],
)
def test_each_violation_is_named(method_class, message):
    with pytest.raises(AssertionError, match=message):
        check_method(method_class())


class OpensWithoutLimit(MovingMeans):
    def step(self, x):
        prediction = super().step(x)
        return prediction._replace(class_id=self.open_class(x)) if prediction.logits.max() < 0.5 else prediction


class OpensInFinish(MovingMeans):
    def finish(self):
        for _ in range(3):
            self.means = np.vstack([self.means, self.means[:1]])
            self.issue_id()


class InventsIds(MovingMeans):
    def step(self, x):
        return super().step(x)._replace(class_id=100 + int(x.features.argmax()))


class SubtractsTheBatchMean(MovingMeans):
    def logits(self, batch):
        return (logits := super().logits(batch)) - logits.mean(0)


class LearnsInLogits(MovingMeans):
    def logits(self, batch):
        self._offset = 0.99 * getattr(self, "_offset", 0) + 0.01 * self.embed(batch).mean(0)
        return (self.embed(batch) - self._offset) @ self.means.T


class DrawsFromTheGlobalGenerator(MovingMeans):
    def step(self, x):
        self.means += 0.01 * torch.randn(self.means.shape).numpy()
        return super().step(x)


@dataclass
class UnseededQuery(QueryStrategy):
    name = "unseeded"

    def judge(self, x, prediction, allowance):
        return Verdict(np.random.default_rng().random() < 0.05, 0.0)


class InitializesAModule(MovingMeans):
    def start(self, context):
        super().start(context)
        self.means += torch.nn.Linear(self.means.shape[1], 1).weight.detach().numpy()


@pytest.fixture
def command(embeddings):
    flags = ("--model.method=test_checks.MovingMeans", "--trainer.logger=false")
    checkpoint = fit_checkpoint(*flags, f"--data.root={embeddings}", "--data.num_known=5", "--trainer.max_steps=1")
    return "test", f"--ckpt_path={checkpoint}", *flags, "--model.max_new_classes=2"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("method=test_checks.OpensWithoutLimit", "3 discovered classes, but max_new_classes=2"),
        ("method=test_checks.OpensInFinish", "3 discovered classes, but max_new_classes=2"),
        ("method=test_checks.IgnoresTheCap query=ittd.queries.uncertainty.Random budget_rate=0.5", "has_room"),
        ("method=test_checks.InventsIds", "must be in `class_ids`"),
        ("method=test_checks.SubtractsTheBatchMean", "rest of its batch"),
        ("method=test_checks.LearnsInLogits", "must change nothing"),
        ("method=test_checks.DrawsWithoutASeed", "One seed must give one result"),
        ("method=test_checks.DrawsFromTheGlobalGenerator", "One seed must give one result"),
        ("query=test_checks.UnseededQuery", "UnseededQuery violates"),
    ],
)
def test_a_run_refuses_a_violation_and_writes_no_result(command, flags, message):
    assert message in run_failing_command(*command, *(f"--model.{flag}" for flag in flags.split()))
    assert not list(Path("logs").rglob("metrics.json"))


def test_a_module_that_is_created_in_start_is_seeded_by_the_run(command):
    check_method(InitializesAModule())
    first, second = (run_command(*command, "--model.method=test_checks.InitializesAModule") for _ in range(2))
    assert read_rows(first) == read_rows(second) and read_metrics(first)["post/KA"] > 50
