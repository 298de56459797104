"""Recognise a data set's splits, so that test images are never learned unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from srda_producers.sources.entry import Tree
from srda_producers.sources.kinds import PICTURES, stem_of, suffix_of
from srda_producers.sources.options import Options, log
from srda_schemas import SrdaError

_WORDS = {
    "train": "train training trainval trainset treino entrenamiento 训练 训练集 学習 学習用",
    "validation": "val valid validation validate valset dev eval evaluation 验证 验证集 検証",
    "test": "test testing tests testset holdout pred predict prediction inference unlabeled "
    "unlabelled unseen teste prueba 测试 测试集 テスト",
}
_SPLITS = {word: split for split, words in _WORDS.items() for word in words.split()}
_ANY_WORD = re.compile("|".join(_SPLITS))
_NEVER_CLASSES = {"test", "val", "validation", "unlabeled", "unlabelled"}
# These add nothing to a split's name, as in training_set, while test_tube is a class.
_FILLERS = {
    *("set", "data", "dataset", "split", "image", "images", "img", "imgs", "label", "labels"),
    *("public", "private", "final", "new", "of", "part", "batch", "a", "b", "v"),
}


@lru_cache(maxsize=4096)
def _parsed(name: str) -> tuple[str | None, frozenset[str]]:
    """The split that a name mentions, and its other words."""
    if re.fullmatch(r"(?i)(fold|split)[ _=-]?\d+", name):
        return name.casefold(), frozenset()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    return splits[-1] if splits else None, frozenset(words).difference(_SPLITS, _FILLERS)


def split_of(name: str) -> str | None:
    """
    >>> split_of("seg_train"), split_of("val2017"), split_of("PublicTest"), split_of("contest")
    ('train', 'validation', 'test', None)
    """
    return _parsed(name)[0]


def is_only_split(name: str) -> bool:
    split, rest = _parsed(name)
    return bool(split) and not rest


class MixedSplits(SrdaError):
    """The user must say which split to read."""


class Splits:
    """Keeps the split that was asked for, and refuses a mix of them if none was."""

    def __init__(self, options: Options) -> None:
        self._asked, self._strict = options.split, options.needs_labels
        self.one = options.split not in (None, "all")  # whether some images are to be left out
        self._found = False

    def keep(self, where: str, names: Iterable[str], remedy: str = "") -> set[str]:
        """Of the names of the splits in one place, those to read."""
        names, asked = set(names), self._asked
        self._found |= bool(names)
        if not asked or not self.one:
            if not asked and self._strict and len({split_of(name) for name in names}) > 1:
                shown = [name or "other folders" for name in sorted(names, key=lambda n: n or "~")]
                raise MixedSplits(
                    f"{where} holds {' and '.join(shown[:6])}, which are splits of a data set, not "
                    f"classes; choose one with --split train, or read --split all{remedy}"
                )
            return names
        exact = {name for name in names if name.casefold() == asked.casefold()}
        alike = {name for name in names if split_of(name) and split_of(name) == split_of(asked)}
        # What lies beside a folder of test images, in no split, is for training.
        kept = exact or alike or names & ({""} if split_of(asked) == "train" else set())
        if names and not kept:
            raise MixedSplits(f"{where} has no split {asked}, only {', '.join(sorted(names)[:6])}")
        return kept

    def of_files(self, where: str, names: Collection[str]) -> set[str]:
        """Of the names of some tables, those to read."""
        marked = {name for name in names if split_of(stem_of(name))}
        if len({split_of(stem_of(name)) for name in marked}) < 2:
            self._found |= any(split_of(stem_of(n)) == split_of(self._asked or "") for n in marked)
            return set(names)
        kept = self.keep(where, map(stem_of, marked))
        if self.one:
            return {name for name in marked if stem_of(name) in kept}
        return set(names)

    def of_tree(self, root: str, tree: Tree, lists: Mapping[str, Collection[str]]) -> Tree:
        """The files to read, with the folders that are splits taken out of their paths.

        `lists` gives, by a split's name, the names that a text file lists for it.
        """
        if (kept_files := self._below(root, tree, 0)) is not tree:
            order = {id(entry): at for at, (_, entry) in enumerate(tree)}
            tree = sorted(kept_files, key=lambda item: order[id(item[1])])
        listed: dict[str, set[int]] = defaultdict(set)
        for at, (parts, _) in enumerate(tree if lists else ()):
            path = (*parts[:-1], stem_of(parts[-1]))
            endings = {"/".join(path[start:]) for start in range(len(path))}
            for name in (name for name in lists if not endings.isdisjoint(lists[name])):
                listed[name].add(at)
        if len(listed) > 1 and (kept := self.keep(root, listed)) and self.one:
            return [tree[at] for at in sorted(set().union(*(listed[name] for name in kept)))]
        return tree

    def finish(self, source: str) -> None:
        if self.one and not self._found:
            log.warning("%s has no splits to choose from, so all of it is read", source)

    def _below(self, where: str, tree: Tree, depth: int) -> Tree:
        """`tree` itself, if it has no splits to take apart."""
        folders: dict[str, Tree] = defaultdict(list)
        here: Tree = []
        for item in tree:
            (folders[item[0][depth]] if len(item[0]) > depth + 1 else here).append(item)
        if len(named := _named_for_splits(here)) > 1:
            kept = self.keep(where, named)
            if self.one:
                here = [item for name in sorted(kept) for item in named[name]]
        splits = _split_folders(folders, depth)
        others = {""} if len({split_of(name) for name in splits}) == 1 else set()
        kept = self.keep(where, splits | others, "; if one is a class, rename it")
        changed = bool(splits) or len(named) > 1
        for name, below in folders.items():
            if name in splits and name in kept:
                # Kaggle's archives often wrap a split in a second folder of the same name.
                end = depth + 1 + all(parts[depth + 1] == name for parts, _ in below)
                shorter = [((*parts[:depth], *parts[end:]), entry) for parts, entry in below]
                here += self._below(f"{where}/{name}", shorter, depth)
            elif name not in splits and (not splits or "" in kept or not self.one):
                here += (found := self._below(f"{where}/{name}", below, depth + 1))
                changed |= found is not below
        return here if changed else tree


def _split_folders(folders: Mapping[str, Tree], depth: int) -> set[str]:
    """Which of these sibling folders are splits. One called train may well be a class."""
    inside = {
        name: {parts[depth + 1] for parts, _ in tree if len(parts) > depth + 2}
        for name, tree in folders.items()
        if split_of(name)
    }
    alike: dict[frozenset[str], set[str]] = defaultdict(set)
    for name, subfolders in inside.items():
        alike[_parsed(name)[1]].add(name)
        if subfolders:
            alike[frozenset(f"/{each}" for each in subfolders)].add(name)
    found = {name for names in alike.values() if len({*map(split_of, names)}) > 1 for name in names}
    if len(inside) == len(folders) and len({*map(split_of, inside)}) > 1 and any(inside.values()):
        return set(inside)
    if found or len(folders) < 2:
        return found

    def is_split(name: str) -> bool:
        """Whether the one such name among the folders is a split. Valid and invalid are classes."""
        if split_of(name) == "train":  # with classes in it, where the others have none
            others = (parts for other in folders if other != name for parts, _ in folders[other])
            return len(inside[name]) > 1 and all(len(parts) == depth + 2 for parts in others)
        return bool(inside[name] & folders.keys()) or name.casefold() in _NEVER_CLASSES

    return {name for name in inside if is_only_split(name) and is_split(name)}


def _named_for_splits(files: Tree) -> dict[str, Tree]:
    """Images by split, if nearly all in this folder are named like train_001.jpg."""
    named: dict[str, Tree] = defaultdict(list)
    others = 0
    for parts, entry in files:
        if suffix_of(parts[-1]) in PICTURES and (split := _named_split(parts[-1])):
            named[split].append((parts, entry))
        elif (others := others + 1) >= 0.1 * len(files):
            return {}
    return named


def _named_split(file: str) -> str | None:
    """Parsing is slow, so a name is first searched for the words."""
    if _ANY_WORD.search(file.casefold()):
        return split_of(re.sub(r"\d+", "0", stem_of(file)))
    return None
