"""The test-time loop: predict a sample, optionally query the oracle, and learn from the answer."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ittd.core.names import IGNORE, ClassNames, normalize_class_name, validate_unique_names
from ittd.core.state import Stateful
from ittd.core.storage import compute_digest
from ittd.core.threads import get_learner_context
from ittd.core.types import Array, Context, InputError, KnownClasses, Observation, Prediction, Question, State
from ittd.engine.contract import REPEAT_TOLERANCE, ContractError, check_class_count, compute_logits, is_built_in
from ittd.engine.oracle import Budget, Oracle
from ittd.methods.base import Method
from ittd.queries.base import BudgetState, QueryStrategy, Verdict


class Event(NamedTuple):
    """The prediction for one sample, which is made before any answer about it, and the result of its query."""

    class_id: int
    name: str | None  # None for a discovered class without a name
    score: float
    is_new: bool  # the class is not one of the known ones
    queried: bool = False
    added_class: bool = False  # the answer added a name to the class list
    verdict: Verdict | None = None


class Stream(Stateful):
    """Runs a method, a query strategy and an oracle over samples in order.

    Args:
        method: The method. The constructor calls its `start`.
        context: The argument of `start` for the method and the query strategy.
        query: The query strategy. Without one, no sample is queried.
        oracle: Answers queries. Without one, queries are only marked, to be answered later by `label`.
        budget: Limits the queries.
        embed_name: Returns the text embedding of a class name. It is called only for names that an answer has given.

    Attributes:
        answers: The class that a person gave each sample, by the digest of its features. It overrides the method.
    """

    saves = ("method", "budget", "names", "position", "query", "answers")

    @get_learner_context()
    def __init__(
        self,
        method: Method,
        context: Context,
        query: QueryStrategy | None = None,
        oracle: Oracle | None = None,
        budget: Budget | None = None,
        embed_name: Callable[[str], Array | None] | None = None,
    ) -> None:
        # Separate generators, so that Random queries the same samples under every method.
        method_rng, query_rng, torch_rng = context.rng.spawn(3)
        with _seed_torch(int(torch_rng.integers(2**63))):
            method.start(dataclasses.replace(context, rng=method_rng))
            if query is not None:
                query.start(dataclasses.replace(context, rng=query_rng))
        self._context = context
        self.method = method
        self.budget = budget or Budget()
        self.names = ClassNames(context.known.names)
        self.position = 0
        self.query = query
        self.answers: dict[str, int] = {}
        self._num_known = len(context.known)
        self._dim = next(rows.shape[1] for rows in (context.known.features, context.known.text) if rows is not None)
        self._oracle = oracle
        self._embed_name = embed_name

    @property
    def num_known(self) -> int:
        return self._num_known

    @property
    def known_classes(self) -> KnownClasses:
        return self._context.known

    @property
    def has_questions(self) -> bool:
        """Whether the method or the query stores samples that `questions` can return."""
        by_query = self.query is not None and type(self.query).questions is not QueryStrategy.questions
        return by_query or type(self.method).questions is not Method.questions

    @get_learner_context()
    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)

    def check_dimension(self, x: Observation) -> None:
        if len(x.features) != self._dim:
            raise InputError(f"The model is for another encoder: it has {self._dim} dimensions, not {len(x.features)}.")

    @get_learner_context()
    def step(self, x: Observation, key: Any = None) -> Event:
        """Process the next sample. `key` is passed to the oracle and to nothing else."""
        class_ids, next_id = self.method.class_ids, self.method.next_id
        prediction = self.method.step(x)
        if not 0 <= prediction.class_id < self._num_known:
            self._check_predicted_id(prediction.class_id, class_ids, next_id)
        self.check_cap(len(class_ids))
        event = self._create_event(x, prediction)
        self.position += 1
        if self.query is None:
            return event
        budget = self.budget
        verdict = self.query.judge(x, prediction, BudgetState(budget.queries_left, budget.samples_left, budget.rate))
        queried = bool(verdict.ask) and budget.queries_left > 0
        budget.record_sample(queried)
        answer = self._oracle(key) if queried and self._oracle else None
        added = answer is not None and self.label(x, answer)
        return Event(event.class_id, event.name, event.score, event.is_new, queried, added, verdict)

    @get_learner_context()
    def step_many(self, samples: Iterable[tuple[Any, Observation]]) -> list[Event]:
        """Call `step` for each (key, sample) pair, setting the thread limit only once."""
        return [self.step(x, key) for key, x in samples]

    @get_learner_context()
    def predict(self, batch: Sequence[Observation]) -> list[Event]:
        """Classify samples without updating any state."""
        logits = compute_logits(self.method, batch)
        return [self._create_event(x, self.method.decide(row)) for x, row in zip(batch, logits, strict=True)]

    def check_cap(self, previous_count: int = 0) -> None:
        """Raise a `ContractError` if the method has grown beyond `max_new_classes` from `previous_count` classes."""
        check_class_count(self.method, self._num_known, self._context.max_new_classes, previous_count)

    @get_learner_context()
    def check_reproducibility(self, samples: Sequence[Observation]) -> None:
        """Raise a `ContractError` unless two new streams with one seed agree on `samples`."""
        components = [each for each in (self.method, self.query) if each is not None and not is_built_in(each)]
        if not components:
            return
        first, second = (self._replay_samples(samples) for _ in range(2))
        agrees = np.isclose(first, second, 0, REPEAT_TOLERANCE, equal_nan=True).all(0)
        if not agrees.all():
            raise ContractError(
                self.query if agrees[:2].all() else self.method,
                "One seed must give one result: draw random numbers only from `self.rng`, reset all state in `start`, "
                "and copy the parts of the calibration that the stream changes.",
            )

    def _replay_samples(self, samples: Sequence[Observation]) -> Array:
        """Run a new stream without an oracle, and return each sample's class id, score and query decision."""
        method, query = copy.deepcopy((self.method, self.query))
        stream = Stream(method, dataclasses.replace(self._context, rng=np.random.default_rng(0)), query)
        events = (stream.step(dataclasses.replace(x, features=x.features.copy())) for x in samples)
        return np.array([(event.class_id, event.score, *(event.verdict or ())[:2]) for event in events], float)

    def _check_predicted_id(self, class_id: int, previous_ids: Array, previous_next_id: int) -> None:
        is_issued_now = previous_next_id <= class_id < self.method.next_id
        if not (is_issued_now or class_id in previous_ids or class_id in self.method.class_ids):
            raise ContractError(
                self.method,
                f"`step` returned class_id={class_id}; it must be in `class_ids`, which `issue_id` extends.",
            )

    @get_learner_context()
    def questions(self, count: int, skipped: Collection[int] = ()) -> list[Question]:
        """Return the stored samples that are most useful to label, best first, except the positions in `skipped`."""
        return (
            self.query.questions(self.method, count, skipped) if self.query else self.method.questions(count, skipped)
        )

    @get_learner_context()
    def label(self, x: Observation, name: str) -> bool:
        """Learn from a labelled sample. Return whether this added its name to the class list."""
        class_id = self._find_class(name, x)
        is_added, class_count = class_id is None, len(self.method.class_ids)
        if class_id is None:
            class_id = self.method.add_class(x, self._embed_class_name(name))
            if class_id is None:
                return False
            self.name_class(class_id, name)
        elif normalize_class_name(name) == IGNORE:
            self.method.learn_ignored(x, class_id)
        else:
            self.method.learn(x, class_id)
        self.check_cap(class_count)
        self.answers[compute_digest(x.features)] = class_id
        if self.query is not None:
            self.query.learn(x, class_id)
        return is_added

    def label_or_raise(self, x: Observation, name: str) -> int:
        """Call `label`, and return the class id. Raise an `InputError` if the class could not be added."""
        self.label(x, name)
        if (class_id := self.names.get_class_id(name)) is None:
            raise InputError(f"Cannot add class {name!r}: max_new_classes={self._context.max_new_classes} is reached.")
        return class_id

    @get_learner_context()
    def name_class(self, class_id: int, name: str) -> None:
        """Name a discovered class. Classes with one name are reported as one; a later name replaces it."""
        validate_unique_names([name])
        text = self._embed_class_name(name) if self.query else None
        self._protect_class(class_id)
        self.names.assign_name(class_id, name)
        if self.query is not None:
            self.query.add_class(class_id, text)

    def dismiss_class(self, class_id: int) -> None:
        """Report a discovered class's samples as the next best class.

        The method keeps the class, or it would discover the same samples again.
        """
        self._protect_class(class_id)
        self.names.dismiss_class(class_id)
        self._remove_from_query(class_id)

    def resolve_class_id(self, class_id: int) -> int | None:
        """Return the class that holds a class's samples after any merges, or None if it was dropped."""
        while class_id in self.method.successors:
            class_id = self.method.successors[class_id]
        return class_id if class_id in self.method.class_ids else None

    def _protect_class(self, class_id: int) -> None:
        if class_id < self.num_known or class_id not in self.method.class_ids:
            raise InputError(f"Class {class_id} is not an active discovered class.")
        self.method.protected.add(class_id)

    def _remove_from_query(self, class_id: int) -> None:
        if self.query is not None:
            self.query.remove_class(class_id)

    def _embed_class_name(self, name: str) -> Array | None:
        """Embed a class name. `ignore` describes no image, so only a text-based method gets an embedding for it."""
        is_described = normalize_class_name(name) != IGNORE or "text" in self.method.needs
        return self._embed_name(name) if self._embed_name and is_described else None

    def _find_class(self, name: str, x: Observation) -> int | None:
        """Return the class with this name. If several classes share it, return the one with the highest logit."""
        first = self.names.get_class_id(name)
        merged = [class_id for class_id, target in self.names.aliases.items() if target == first]
        if first is None or not merged:
            return first
        logits = self.method.logits([x])[0]
        return max([first, *merged], key=lambda class_id: logits[self.method.row_of(class_id)])

    def _get_answer(self, x: Observation) -> int | None:
        class_id = self.answers.get(compute_digest(x.features)) if self.answers else None
        return class_id if class_id in self.names.by_id else None

    def _create_event(self, x: Observation, prediction: Prediction) -> Event:
        class_id, score, logits, class_ids = prediction
        if (answer := self._get_answer(x)) is not None:
            class_id, score = answer, 1.0
        elif class_id in self.names.dismissed:
            row = np.where(np.isin(class_ids, list(self.names.dismissed)), -np.inf, logits).argmax()
            class_id, score = int(class_ids[row]), float(self.method.confidence(logits)[row])
        class_id, name = self.names.resolve_class_id(class_id)
        return Event(class_id, name, score, class_id >= self.num_known)


@contextmanager
def _seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator temporarily, so that modules created in `start` are reproducible."""
    if (torch := sys.modules.get("torch")) is None:  # methods written in NumPy do not import it
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
