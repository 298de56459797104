"""Which class a label means, given the renames and tombstones so far, in whatever order."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from srda.learning.standing import NEVER, Standing
from srda.store.manifest import Event, Manifest
from srda_schemas import SrdaError, clean_label

FORGOTTEN = ""  # no label is empty


class Unknown(SrdaError, LookupError):
    """No such class or image."""


def class_of(manifest: Manifest, label: str | int) -> str:
    """The present name of the class that a label means."""
    name = Names(manifest.events).name(clean_label(label))
    if name not in manifest.counts:
        raise Unknown(f"the model has no class {name!r}; `srda inspect` lists its classes")
    return name


class Names:
    """A rename makes two names one class for good, called by the newest name.

    >>> Names([Event(2, "puppy", "hound"), Event(1, "dog", "puppy")]).name("dog")
    'hound'
    """

    def __init__(self, events: Iterable[Event]) -> None:
        self.events = sorted(set(events), key=lambda event: (*event[:2], event.to or ""))
        self._names: dict[str, str] = {}
        self._graves: dict[str, list[int]] = defaultdict(list)
        families: dict[str, set[str]] = {}
        for time, label, to in self.events:
            family = families.get(label, {label})
            if to is None:
                for member in family:
                    self._graves[member].append(time)
            else:
                family = family | families.get(to, {to})
                families |= dict.fromkeys(family, family)
                self._names |= dict.fromkeys(family, to)

    def name(self, label: str) -> str:
        return self._names.get(label, label)

    def spellings(self, name: str) -> set[str]:
        """Every label that means this class."""
        return {name} | {label for label, meant in self._names.items() if meant == name}

    def label_of(self, standing: Standing) -> str | None:
        """The class of an id; FORGOTTEN if a tombstone covers it, and None if it has none."""
        plain, plain_time, fix, fix_time = standing[:4]
        if fix_time != NEVER:
            if fix is None:
                return None
            grave = self._grave(fix, fix_time)
            if grave is None:
                return self.name(fix)
            if plain_time <= grave:  # the label that it corrected does not come back
                return FORGOTTEN
        if plain is None:
            return None
        return self.name(plain) if self._grave(plain, plain_time) is None else FORGOTTEN

    def special(self) -> set[str]:
        """The labels that may not simply mean the class of that name."""
        return {label for label, name in self._names.items() if label != name} | self.forgotten()

    def forgotten(self) -> set[str]:
        return set(self._graves)

    def changed_since(self, old: "Names") -> set[str]:
        return {
            label
            for label in self._names.keys() | self._graves.keys()
            if (self.name(label), self._graves.get(label))
            != (old.name(label), old._graves.get(label))
        }

    def _grave(self, label: str, time: int) -> int | None:
        graves = self._graves.get(label)
        return graves[bisect_left(graves, time)] if graves and graves[-1] >= time else None
