"""The paper's protocol: train on a base block, then learn the other classes one after another."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.data import Data
from benchmarks.networks import NETWORKS, OFFLINE, Offline, Setting
from benchmarks.peers import HEADS, ExStream, best_setting, top
from benchmarks.table import heading, line
from srda import SRDA
from srda.backbone.embedder import Embedder
from srda.backbone.engines import usable_cores
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.stats.rows import Array
from srda_producers.sources import open_source


class Result(NamedTuple):
    curve: Array  # (blocks, 2): top-5 and top-1 after each block, on the classes so far
    forgetting: float
    seconds: float  # of CPU time
    kept_bytes: int


class Protocol(NamedTuple):
    """Classes are numbered in the order of their arrival."""

    ends: Array  # how many classes there are after each block
    learned: Array  # the training images' labels
    tested: Array  # the test images'

    def blocks(self, labels: Array) -> list[Array]:
        """The places of each block's images, class by class."""
        order = np.argsort(labels, kind="stable")
        return np.split(order, np.searchsorted(labels[order], self.ends[:-1]))

    def run(self, learn_and_test: Callable[[Array, Array], Array]) -> tuple[Array, float, float]:
        """The learner is given a block's places, and gives the scores of some test images."""
        curve, by_block, start = [], [], time.process_time()
        for block, end in zip(self.blocks(self.learned), self.ends, strict=True):
            seen = np.flatnonzero(self.tested < end)
            scores, truth = learn_and_test(block, seen), self.tested[seen]
            curve.append([top(scores, truth, k) for k in (5, 1)])
            right = scores.argmax(axis=1) == truth
            by_block.append([right[own].mean() if len(own) else 0 for own in self.blocks(truth)])
        # How far each block's top-1 fell from its best, as Chaudhry et al. (2018) define it.
        forgetting = (np.max(by_block[:-1], axis=0) - by_block[-1])[:-1].mean()
        return np.array(curve), forgetting, time.process_time() - start


def paper(
    train: str,
    test: str,
    backbone: str = DEFAULT_BACKBONE,
    blocks: int = 9,
    epochs: float = 10,
    exemplars: int = 5,
    per_class: int | None = None,
    order: Path | None = None,
    plot: Path = Path("paper.png"),
    jobs: int = 1,
) -> None:
    """The paper's Table 1: Ω_all, forgetting, time and memory of every method.

    ORDER lists the classes as they are to arrive, by their place in name order. Default: shuffled.
    PER_CLASS limits the training and the test images of each class. JOBS rows are run at once.
    """
    spec = resolve(backbone)
    (pictures, labels), (queries, truth) = (
        _pictures(each, per_class, Embedder(spec)) for each in (train, test)
    )
    names = np.unique(labels)
    arrival = np.loadtxt(order, int) if order else np.random.default_rng(0).permutation(len(names))
    numbers = {name: k for k, name in enumerate(names[arrival])}
    ends = np.cumsum([len(block) for block in np.array_split(arrival, blocks)])
    protocol = Protocol(ends, *(np.array([numbers[x] for x in each]) for each in (labels, truth)))
    threads = max(1, usable_cores() // jobs)
    setting = Setting(spec, pictures, protocol.learned, epochs, exemplars, threads)

    start, base = time.process_time(), Offline(setting)
    base.learn(protocol.blocks(protocol.learned)[0])
    print(f"Base initialisation on {ends[0]} classes: {time.process_time() - start:.0f} CPU s")
    state = {name: each.cpu().numpy() for name, each in base.student.state_dict().items()}

    def embedded(pictures: list[bytes], labels: Array) -> Data:
        features = base.features(pictures, np.arange(len(pictures))).cpu().numpy()
        return Data(spec.network.embeddings(features), labels)

    start = time.process_time()
    learned, held = embedded(pictures, protocol.learned), embedded(queries, protocol.tested)
    print(f"Embedding, for all the heads: {time.process_time() - start:.0f} CPU s", flush=True)
    with ProcessPoolExecutor(jobs, get_context("spawn"), _limit, (threads,)) as pool:
        networks = {
            name: pool.submit(_network, name, protocol, setting, state, queries)
            for name in NETWORKS
        }
        heads = {
            name: pool.submit(_head, name, protocol, learned, held, exemplars) for name in HEADS
        }
        results = {name: each.result() for name, each in (heads | networks).items()}

    heading(
        *("Method", "Ω_all top-5", "Ω_all top-1", "Final top-5", "Final top-1", "Forgetting"),
        *("CPU seconds", "Kept, MB"),
    )
    for name, (curve, forgetting, seconds, kept) in results.items():
        omega = [f"{each:.3f}" for each in (curve / results[OFFLINE].curve).mean(axis=0)]
        shares = [f"{100 * each:.1f}" for each in (*curve[-1], forgetting)]
        line(name, *omega, *shares, seconds, kept / 1e6)
    _plot({name: each.curve[:, 1] for name, each in results.items()}, ends, learned, held, plot)


def _pictures(
    source: str, per_class: int | None, embedder: Embedder
) -> tuple[list[bytes], list[str]]:
    """As a model would keep them, with their labels."""
    found = open_source(source)
    numbers = np.unique([each.label for each in found], return_inverse=True)[1]
    chosen = Data(np.arange(len(found)), numbers).take(
        np.random.default_rng(0).permutation(len(found))
    )
    entries = [found[at] for at in chosen.first(per_class or len(found)).X]
    return [embedder.picture(each.request()) for each in entries], [each.label for each in entries]


def _limit(threads: int) -> None:
    torch.set_num_threads(threads)
    threadpool_limits(threads)


def _head(name: str, protocol: Protocol, learned: Data, held: Data, exemplars: int) -> Result:
    ExStream.PROTOTYPES = exemplars
    rest, validation = learned.split(0.1)
    chosen = best_setting(HEADS[name], list(map(rest.take, protocol.blocks(rest.y))), validation)
    head = HEADS[name](protocol.ends[-1], learned.X.shape[1], [chosen])

    def learn_and_test(block: Array, seen: Array) -> Array:
        head.learn(learned.take(block))
        return head.scores(held.X[seen], chosen)

    return Result(*protocol.run(learn_and_test), 4 * head.numbers())


def _network(
    name: str, protocol: Protocol, setting: Setting, base: dict[str, Array], queries: list[bytes]
) -> Result:
    learner = NETWORKS[name](setting, {key: torch.from_numpy(each) for key, each in base.items()})

    def learn_and_test(block: Array, seen: Array) -> Array:
        learner.learn(block, trained=not learner.seen)
        return learner.scores(queries, seen)

    return Result(*protocol.run(learn_and_test), learner.kept_bytes())


def _plot(curves: dict[str, Array], classes: Array, train: Data, test: Data, file: Path) -> None:
    figure = Figure((12, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    for at, (name, curve) in enumerate(curves.items()):
        style: dict[str, Any] = {"linewidth": 1, "linestyle": "--" if name in NETWORKS else "-"}
        if not at:
            style = {"color": "black", "linewidth": 2.5, "zorder": 3}
        left.plot(classes, 100 * curve, label=name, **style)
    left.set(xlabel="Classes learned", ylabel="Top-1, %", title="Learning curves")
    left.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    model, alphas = SRDA().fit(*train), np.linspace(0, 1, 11)
    default = 100 * top(model.predict_log_proba(test.X), test.y)
    right.axhline(default, color="black", linewidth=2.5, label="SRDA, default")
    found = [100 * model.set_params(alpha=alpha).score(*test) for alpha in alphas]
    right.plot(alphas, found, marker="o", label="The paper's rule")
    right.set(xlabel="α (0 is SLDA, 1 is SQDA)", ylabel="Final top-1, %", title="Alpha")
    right.legend(fontsize=8)
    figure.savefig(file, dpi=90)
