"""The run folder: which of its files are its own, and which steps are up to date."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from shlex import join, quote
from typing import Any, NamedTuple

from debias_cli.base import files
from debias_cli.base.errors import DebiasError, HaltedError, listed
from debias_cli.base.options.declaration import flag
from debias_cli.base.packing import fingerprint
from debias_cli.data.input_files import UnreadableError
from debias_cli.data.rows import DataRecord
from debias_cli.recipe.store import moving, upgrade
from debias_cli.recipe.store.names import (
    CANDIDATES,
    DEPLOY_FILES,
    DEPLOYED,
    OWN_NAMES,
    RECORD,
    RESULTS,
    SAVES,
    VOCABULARY,
)
from debias_cli.recipe.store.record import FORMAT, Entry, ModelRecord, Record, Result, read_record
from debias_cli.training.checkpointer import Checkpointer

log = logging.getLogger(__name__)

COMMANDS = ("embed", "cluster", "audit", "taskset", "mask", "finetune", "export")
"""The steps that users know by name, and so are told about when they are skipped."""
CLAIMED = {*RESULTS, DEPLOYED, *DEPLOY_FILES}
"""The names under which a user might have put a file of their own."""


@dataclass(frozen=True)
class Step:
    """A piece of work, with all that its result depends on."""

    name: str
    """A name such as "cluster", or "remix/mask" for a step of one candidate."""
    needs: Sequence[str] = ()
    """The steps whose results it is made from."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: str = ""
    digests: Sequence[str] = ()
    """The digests of any further values that it reads."""
    design: Mapping[str, Any] = field(default_factory=dict)
    """Options to record for the candidate's later steps. They are no part of the key."""


class Made(NamedTuple):
    contents: Mapping[str, bytes | Path]
    """For each path in the run folder: its bytes, a file to copy, or a folder to move there."""
    result: Result = Result()


class RunFolder:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record
        self.quoted = quote(str(path))  # for the commands that messages offer
        self.unsaved: dict[str, bytes] = {}
        """The files that an upgrade has made, which are written along with the next change."""

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        unsaved: dict[str, bytes] = {}
        folder = cls(path, read_record(path, lambda old: upgrade.record(old, path, unsaved)))
        moving.follow(folder.record, path)
        folder.unsaved = unsaved
        return folder

    @classmethod
    def open_or_start(cls, path: Path, inputs: list[Path]) -> "RunFolder":
        """Open or start a run, writing nothing yet. Refuse if it would replace the user's files."""
        is_started = (path / RECORD).exists()
        empty = Record(format=FORMAT, steps={}, written=[])
        folder = cls.open(path) if is_started else cls(path, empty)
        replaced = [(path / name).resolve() for name in (*OWN_NAMES, *folder.written)]
        for given in inputs:
            if any(map(given.resolve().is_relative_to, replaced)):
                raise DebiasError(f"A run in {path} would replace {given}. Choose another --out.")
        if not is_started and (taken := [name for name in OWN_NAMES if (path / name).exists()]):
            raise DebiasError(
                f"{path} isn't a run folder, and a run would replace its {listed(taken)}. "
                "Choose another --out."
            )
        return folder

    @property
    def model(self) -> ModelRecord:
        assert self.record.model, "embed writes it before run.json is first saved"
        return self.record.model

    @property
    def data(self) -> DataRecord:
        assert self.record.data, "embed writes it before run.json is first saved"
        return self.record.data

    def step(
        self,
        step: Step,
        make: Callable[[Checkpointer], Made],
        outdated: Sequence[str] = (),
        redo: bool = False,
    ) -> Result:
        """Run `make` and store what it gives, unless the step is up to date and not to `redo`.

        `make` is lent a checkpointer, with which it can resume after a stop. The `outdated` results
        are removed before the new files are in place, so that no kill leaves both.
        """
        self.check_free(*RESULTS)  # refuse now, before the work is done
        for name in step.needs:
            self.require(name)
        if self.is_current(step) and not redo:
            self._skip(step)
        else:
            start = time.monotonic()
            with self._saving(step) as checkpointer:
                made = make(checkpointer)
                self._publish(step, made, outdated, time.monotonic() - start)
        return self.entry(step.name).result

    def key(self, step: Step) -> str:
        upstream = "".join(str(self.entry(name).key) for name in step.needs) or None
        key = fingerprint(step.settings, step.inputs, upstream)
        for digest in step.digests:
            key = fingerprint(key, digest)
        return key

    def entry(self, name: str) -> Entry:
        return self.record.steps.get(name, Entry())

    def is_current(self, step: Step) -> bool:
        """Return whether the step is done, and was run just as it would be now."""
        return self.entry(step.name).key == self.key(step) and self.is_done(step.name)

    def is_done(self, name: str) -> bool:
        """Return whether a step's files are intact, and made from what earlier steps now hold."""
        entry = self.entry(name)
        return self.is_fresh(name) and all(self._is_intact(file, entry) for file in entry.sizes)

    def is_fresh(self, name: str) -> bool:
        """Return whether a step has finished, and all that it needs is done and unchanged."""
        entry = self.entry(name)
        needed = (self.entry(n).key == key and self.is_done(n) for n, key in entry.needs.items())
        return bool(entry.key) and all(needed)

    def require(self, name: str) -> None:
        """Raise an error that gives the command to run first, unless the step is done."""
        if self.is_done(name):
            return
        candidate, _, stage = name.rpartition("/")
        if stage == "embed":
            raise DebiasError(
                f"The embeddings in {self.path} are missing or damaged. First run: debias embed "
                f"MODEL DATA --out {self.quoted}"
            )
        self.require(self.before(name))
        state = "is out of date" if name in self.record.steps else "hasn't been run"
        raise DebiasError(
            f"The stage {name} {state} in {self.path}. First run: debias {stage} {self.quoted}"
            + (f" {join(self._naming(candidate, name))}" if candidate else "")
        )

    def before(self, name: str) -> str:
        """Return the name of the stage that comes before this one."""
        candidate, _, stage = name.rpartition("/")
        if stage in ("mask", "finetune"):
            follows_mask = stage == "finetune" and self.is_masked(candidate)
            return f"{candidate}/{'mask' if follows_mask else 'taskset'}"
        return "cluster" if stage == "taskset" else "embed"

    def forget(self, *names: str) -> None:
        """Remove these steps and their files."""
        for name in names:
            self._remove(*self.record.steps.pop(name).sizes)

    def candidates(self) -> dict[str, str]:
        """Return the name of each candidate's method, by the candidate's name."""
        steps = self.record.steps.items()
        found = {name.split("/")[0]: e.inputs for name, e in steps if name.endswith("/taskset")}
        if unknown := {*found.values()} - {*upgrade.STORED_METHODS}:
            raise DebiasError(
                f"{self.path} has a repair made with the method {listed(map(repr, unknown))}, "
                "which this version of debias doesn't have. Upgrade debias-cli, or use a new "
                "folder."
            )
        return found

    def is_masked(self, candidate: str) -> bool:
        return self.entry(f"{candidate}/taskset").result.masked

    def save(self) -> None:
        self.check_free(*CLAIMED & {*self.unsaved})
        if self.unsaved:
            self.record.written = sorted(self.written | CLAIMED & {*self.unsaved})
        for name, content in self.unsaved.items():
            files.write(self.file(name), content)
        files.write(self.path / RECORD, files.as_json(self.record.model_dump(exclude_unset=True)))
        self.unsaved = {}

    def file(self, name: str) -> Path:
        return self.path / name

    def read(self, name: str) -> bytes:
        return self.unsaved[name] if name in self.unsaved else self.file(name).read_bytes()

    @property
    def written(self) -> set[str]:
        """The results and deployment files that the run wrote itself, and so may replace."""
        return {*(self.record.written)}

    def check_free(self, *names: str) -> None:
        """Refuse to go on if the user has put a file where the run would write one of these."""
        for name in (name for name in names if name not in self.written):
            if (path := self.file(name)).is_file() and path.read_bytes() == self.unsaved.get(name):
                continue  # an upgrade was stopped just after it had written this
            if path.exists() and (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
                raise DebiasError(
                    f"The run would replace {path}, which debias didn't write. Move it elsewhere, "
                    "or choose another run folder."
                )

    def claim(self, *names: str) -> None:
        """Record these files as the run's own. Call it before writing, which may be interrupted."""
        self.check_free(*names)
        self._note_written(self.written | {*names})

    def write(self, name: str, content: bytes) -> None:
        """Write one of the result files, and record it as the run's own."""
        self.claim(name)
        files.write(self.file(name), content)

    def discard(self, *names: str) -> None:
        """Remove these files in order, skipping any that the run didn't write."""
        for name in names:
            if name in self.written:
                files.remove(self.file(name))
        self._note_written(self.written - {*names})

    def set_vocabulary_aside(self, given: Path | None) -> None:
        """Take the stored vocabulary out of use, unless it equals the one that is given now.

        It is renamed and never deleted, because the user may have edited it.
        """
        stored = self.file(VOCABULARY)
        if stored.exists() and not (given and given.read_bytes() == stored.read_bytes()):
            kept = stored.replace(stored.with_stem(f"{stored.stem}-{files.checksum(stored):08x}"))
            log.info(
                "The vocabulary from the previous audit is no longer used. It is kept as %s.", kept
            )

    def _note_written(self, names: set[str]) -> None:
        if names != self.written:
            self.record.written = sorted(names)
            self.save()

    def _is_intact(self, name: str, entry: Entry) -> bool:
        path = self.file(name)
        if not (path.is_file() and path.stat().st_size == entry.sizes[name]):
            return False
        return name not in entry.checksums or entry.checksums[name] == files.checksum(path)

    def _skip(self, step: Step) -> None:
        if (entry := self.entry(step.name)).design != step.design:
            entry.design = dict(step.design)
            self.save()
        self._clear_saves(step)  # a kill may have left them after the step ended
        if step.name.rpartition("/")[2] in COMMANDS:
            log.info("%s is up to date.", step.name)

    def _publish(self, step: Step, made: Made, outdated: Sequence[str], seconds: float) -> None:
        """Mark the step as not run while its files are put in place, and then as done."""
        old = self.entry(step.name).sizes
        new = [file for name, content in made.contents.items() for file in _listed(name, content)]
        self.check_free(*CLAIMED & {*made.contents})
        entry = self.record.steps[step.name] = Entry(
            settings=dict(step.settings),
            design=dict(step.design),
            inputs=step.inputs,
            needs={name: self.entry(name).key for name in step.needs},
            sizes=old | dict.fromkeys(new, 0),  # a kill may leave either in place
        )
        self.discard(*outdated)
        self.record.written = sorted(self.written | CLAIMED & {*made.contents})
        self.save()
        for name, content in made.contents.items():
            own = [Path(file).parts[1] for file in entry.sizes if file.startswith(f"{name}/")]
            _put(self.file(name), content, own)
        self._remove(*(name for name in old if name not in new))
        entry.sizes = {name: self.file(name).stat().st_size for name in new}
        entry.checksums = {name: files.checksum(self.file(name)) for name in new}
        entry.key, entry.result, entry.seconds = self.key(step), made.result, round(seconds, 2)
        self.save()

    def _remove(self, *names: str) -> None:
        self.discard(*CLAIMED & {*names})
        for name in {*names} - CLAIMED:
            files.remove(self.file(name))

    @contextmanager
    def _saving(self, step: Step) -> Iterator[Checkpointer]:
        """Yield the step's checkpointer. Delete its saves on success, or if it can't be resumed."""
        own = self.file(SAVES) / f"{_saves_prefix(step)}{self.key(step)}"
        self._clear_saves(step, but=own)
        try:
            yield Checkpointer(own, upgrade.RENAMED_TENSORS)
        except DebiasError as error:
            if not isinstance(error, HaltedError | UnreadableError):
                self._clear_saves(step)
            raise
        self._clear_saves(step)

    def _clear_saves(self, step: Step, but: Path | None = None) -> None:
        """Remove the step's saves. Of the one to keep, only half-written files are removed."""
        with suppress(OSError):
            for saves in [*self.file(SAVES).glob(f"{_saves_prefix(step)}*")]:
                for path in [*saves.glob(".*")] if saves == but else [saves]:
                    files.remove(path)
            self.file(SAVES).rmdir()  # This fails, as it should, if other saves remain.

    def _naming(self, candidate: str, step: str) -> list[str]:
        """Return the command-line options that run this step of the candidate again."""
        method = self.candidates().get(candidate, candidate)
        words = ["--method", method, *(["--name", candidate] if method != candidate else [])]
        for name, value in self.entry(step).design.items():
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag(name), str(each)]
        return words


def of_candidate(candidate: str, name: str) -> str:
    """Return the path in the run folder of one of a candidate's files."""
    return f"{CANDIDATES}/{candidate}/{name}"


def _saves_prefix(step: Step) -> str:
    candidate, _, stage = step.name.rpartition("/")
    return f"{candidate}@{stage}@"


def _listed(name: str, content: bytes | Path) -> list[str]:
    """Return the paths of the files that this content becomes."""
    if isinstance(content, bytes) or content.is_file():
        return [name]
    inside = sorted(path for path in content.rglob("*") if path.is_file())
    return [f"{name}/{path.relative_to(content).as_posix()}" for path in inside]


def _put(target: Path, content: bytes | Path, own: Sequence[str]) -> None:
    with files.staged(target, own) as draft:
        if isinstance(content, bytes):
            draft.write_bytes(content)
        elif content.is_dir():
            content.rename(draft)
        else:
            shutil.copyfile(content, draft)
