"""The paired evaluation: the same held-out tasks and seeds, with a version and without it."""

import contextlib
import functools
import itertools
import math
import numbers
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from reflexarc.control.launch import Confinement
from reflexarc.control.library import evidence, trials
from reflexarc.control.library.admission import Admission
from reflexarc.control.library.entries import Entry, Version
from reflexarc.control.library.fixtures import Task
from reflexarc.control.library.significance import FEWEST_PAIRS, Pair, Verdict
from reflexarc.control.library.store import Store
from reflexarc.control.model.agent import checked_task
from reflexarc.control.model.endpoints import Model, hidden_variables, open_endpoint
from reflexarc.control.model.limits import Limits
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run_handle import Run
from reflexarc.drivers.errors import DeviceError, UsageError, unknown_name
from reflexarc.drivers.extras import require_extra

MAX_PAIRS = 2_000
MODEL_TURNS = 30
_MOST_NODES = 100_000


@dataclass(frozen=True)
class Episode:
    """It holds all that it needs, so it can be played on a computer that has neither the library nor the tasks."""

    task: Task
    seed: int
    loaded: list[Version]
    needed: list[Version]
    watched: Version | None
    model: Model | None


@dataclass(frozen=True)
class Played:
    score: float
    was_used: bool
    failure: str | None


def play(episode: Episode) -> Played:
    task, watched = episode.task, episode.watched
    robot = find_robot(task.robot, dict(task.args))
    confinement = Confinement(hidden=hidden_variables(episode.model))
    with trials.simulated_run(robot, episode.loaded, episode.needed, confinement) as run:
        profile, stock = run.operator.layout.profile, run.learner.stock
        if not profile.step_seconds or profile.max_hz:
            raise UsageError(f"{task.robot} runs on the wall clock, and a paired evaluation needs stepped time")
        its_nodes: set[str] = set()
        for version in [version for version in episode.loaded if version.kind == "reactive"]:
            before = _starts(run).keys()
            if failure := stock.set_reactive(version):
                return Played(-math.inf, False, f"{version.name}: {failure}")
            if watched and version.key == watched.key:
                its_nodes = _starts(run).keys() - before
        if task.ask is not None and episode.model:
            words = task.ask if isinstance(task.ask, str) else task.ask(episode.seed)
            _have_it_done(run, episode.model, words, task.max_seconds)
            if watched and f"- note {watched.name} [" in run.learner.prompt_section():
                stock.recalled.add(watched.name)
        program = functools.partial(_score, task.function, episode.seed)
        name = task.function.__name__
        ended, score, failure = trials.finish(run, program, name, task.max_seconds, is_confined=False)
        if ended == "error" and not watched:  # or any entry that the task cannot do without would win every pair
            raise UsageError(f"the task {name} has to give a score without the entry too, but it failed: {failure}")
        if not watched:
            was_used = False
        elif watched.kind == "reactive":
            was_used = any(count for node, count in _starts(run).items() if node in its_nodes)
        else:
            was_used = watched.key in stock.take_uses() if watched.is_code else watched.name in stock.recalled
        return Played(-math.inf if score is None or failure else score, was_used, failure)


def _have_it_done(run: Run, model: Model, words: str, seconds: float) -> None:
    from reflexarc.control.model.loop import PATIENCE_SECONDS
    from reflexarc.control.model.progress import Progress
    from reflexarc.control.model.session import Session

    with contextlib.closing(open_endpoint(model)) as endpoint:
        session = Session(run, model, endpoint, Progress(None), PATIENCE_SECONDS)
        session.begin_episode(Limits(turns=MODEL_TURNS, seconds=seconds))
        outcome = session.loop_for(session.seat).work(checked_task(words))
    if outcome.ended == "endpoint_failed":  # that says nothing of the entry
        raise DeviceError(outcome.reason)


def _starts(run: Run) -> dict[str, int]:
    return {node["name"]: node["starts"] for node in run.overview(_MOST_NODES)["nodes"]}


def _score(task: Callable[[int], object], seed: int) -> float:
    score = task(seed)
    if not (isinstance(score, numbers.Real | np.bool_) and math.isfinite(score)):
        raise UsageError(f"a task returns its score, a finite number, not {score!r:.80}")
    return float(score)


class Evaluation:
    def __init__(
        self, store: Store, name: str, version_id: str | None, tasks: list[Task], seeds: int, model: Model | None
    ) -> None:
        if any(task.ask is not None for task in tasks) != (model is not None):
            raise UsageError("no task has anything to ask a model" if model else "a task with `ask` needs --model")
        self._model = model
        self._store, snapshot = store, store.read()
        store.check_writable()
        self.problems, self._entries = snapshot.problems, snapshot.entries
        self._admission = Admission.of_host()
        self._admission.is_simulated = True  # each episode makes sure of it
        self._cases = [(task, seed) for seed in range(min(seeds, MAX_PAIRS + 1)) for task in tasks]
        self.pairs = len(self._cases)
        if not FEWEST_PAIRS <= self.pairs <= MAX_PAIRS:
            raise UsageError(f"tasks times seeds must come to between {FEWEST_PAIRS} and {MAX_PAIRS:,} pairs")
        if name not in self._entries:
            raise UsageError(unknown_name("entry", name, self._entries))
        self.version = self._choose(self._entries[name], version_id)

    def _can_load(self, version: Version) -> bool:
        return not self._admission.objection(version, self._entries)

    def _choose(self, entry: Entry, version_id: str | None) -> Version:
        """The newest, of those that could be loaded."""
        versions = [version for version in entry.versions if version.record.state in ("current", "waiting")]
        if version_id and not (versions := [one for one in versions if one.id.startswith(version_id)]):
            raise UsageError(f"{entry.name} has no current or waiting version {version_id}")
        if not (loadable := list(filter(self._can_load, versions))):
            why = self._admission.objection((versions or entry.versions)[-1], self._entries)
            raise UsageError(f"{entry.name} is not run, as {why or 'it has only replaced versions'}")
        return loadable[-1]

    def _arm(self, has_it: bool) -> tuple[list[Version], list[Version], Version | None]:
        """Without a waiting version, the current one is loaded; without the current one, none of that name."""
        version = self.version
        current = {name: entry.current for name, entry in self._entries.items() if entry.current is not version}
        chosen = (current | {version.name: version}) if has_it else current
        loaded = [one for one in chosen.values() if one and self._can_load(one)]
        needed = [other for one in loaded for other in self._admission.needed_by(one, self._entries) or ()]
        return loaded, needed, version if has_it else None

    def run(self, executor: Executor, width: int, on_pair: Callable[[], object]) -> Verdict:
        """`width` is how many episodes the executor can play at once. The verdict is recorded in the library."""
        pairs: list[Pair] = []
        failures: list[str] = []
        with contextlib.closing(self._play_pairs(executor, width)) as played:
            for with_it, without_it in played:
                pairs.append(Pair(with_it.score, without_it.score, with_it.was_used))
                if with_it.failure and without_it.failure:
                    failures.append(without_it.failure)
                on_pair()
                if Verdict(pairs, self.pairs).is_hopeless:
                    break
        if len(failures) == len(pairs):
            raise DeviceError(f"the task fails with {self.version.name} and without it: {failures[0]}")
        verdict = Verdict(pairs, self.pairs)
        with self._store.changing() as change:
            entry = change.entry(self.version.kind, self.version.name)
            if not (version := entry.find(self.version.id)):
                raise UsageError(f"{entry.name} was edited or removed while it was being evaluated")
            evidence.record_evaluation(entry, version, verdict.is_better, str(verdict))
        self.version = version
        return verdict

    def _play_pairs(self, executor: Executor, width: int) -> Generator[tuple[Played, Played], None, None]:
        """In their planned order, so that the verdict does not depend on which episode ends first."""
        arms = [self._arm(has_it) for has_it in (True, False)]
        episodes = (Episode(task, seed, *arm, self._model) for task, seed in self._cases for arm in arms)
        under_way: deque[Future[Played]] = deque()
        try:
            for _ in self._cases:
                more = itertools.islice(episodes, 2 * max(1, width - 1) - len(under_way))
                under_way.extend(executor.submit(play, episode) for episode in more)
                yield under_way.popleft().result(), under_way.popleft().result()
        finally:
            for future in under_way:
                future.cancel()


@contextlib.contextmanager
def open_executor(scheduler: str | None, jobs: int) -> Iterator[tuple[Executor, int]]:
    """With how many episodes it plays at once. Threads are enough here, as an episode's work is in its run."""
    if not scheduler:
        with ThreadPoolExecutor(jobs) as threads:
            yield threads, jobs
        return
    require_extra("cluster", "distributed")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False), max(jobs, sum(client.nthreads().values()))
