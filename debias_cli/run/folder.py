"""The run folder: where things lie, and which stages are up to date."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import join, quote
from typing import Any

from debias_cli import files
from debias_cli.errors import DebiasError, listed
from debias_cli.methods.method import SELECTING, Method
from debias_cli.options.settings import Settings, flag
from debias_cli.run import moving
from debias_cli.run.fingerprints import fingerprint

log = logging.getLogger(__name__)

FORMAT = 1
RECORD, SAMPLES, EMBEDDINGS, CLUSTERS = "run.json", "samples.csv", "embeddings", "clusters.csv"
CANDIDATES, MODEL, REPORT = "candidates", "model", "report.json"
TASKSET, MASK, WEIGHTS = "taskset.csv", "mask.safetensors", "weights.safetensors"
SKIPPED, PAGE, HITS = "skipped.csv", "report.html", "validation.csv"
SAVES = ".saves"
OWN_NAMES = (RECORD, SAMPLES, SKIPPED, EMBEDDINGS, CLUSTERS, CANDIDATES, MODEL, REPORT, PAGE)


@dataclass(frozen=True)
class Stage:
    name: str
    after: "Stage | None"
    settings: tuple[str, ...]
    outputs: tuple[str, ...]
    per_candidate: bool = False

    @property
    def losses(self) -> str:
        return f"{self.name}-losses.csv"


_LABELS = ("objective", "environment", "group", "group_source", "k")
DESIGN = (*_LABELS, "task_set", "mask", "upweight", "gamma")
"""What a candidate is. A new task set forgets these, so that no group label is used unasked."""
_IMAGES = ("augment", "warp", "mix", "precision")
_LOSSES = ("temperature", "sampling", "penalty", "dro_step")
_TRAINING = ("seed", "batch_size", "effort", *_IMAGES, *_LOSSES)
_MASKING = ("steps", "sparsity", "alpha", "mask_lr", "beta")
_TUNING = ("finetune_steps", "finetune_lr", "finetune_beta", "layers")
_TUNING_OF_ONE = ("eta", "minority_share", "trim", "l1", "anchor")
EMBED_STAGE = Stage(
    "embed", None, ("batch_size", "precision"), (SAMPLES, f"{EMBEDDINGS}/*.safetensors")
)
CLUSTER_STAGE = Stage("cluster", EMBED_STAGE, ("seed", "k"), (CLUSTERS,))
TASKSET_STAGE = Stage("taskset", CLUSTER_STAGE, ("seed", *DESIGN), (TASKSET,), True)
MASK_STAGE = Stage("mask", TASKSET_STAGE, _TRAINING + _MASKING, (MASK, "mask-losses.csv"), True)
FINETUNE_STAGE = Stage(
    "finetune",
    MASK_STAGE,
    _TRAINING + _TUNING + _TUNING_OF_ONE + SELECTING,
    (WEIGHTS, HITS, "finetune-losses.csv"),
    True,
)


@dataclass(frozen=True)
class Plan:
    """A stage as it would run now."""

    stage: Stage
    candidate: str
    settings: Settings
    entry: dict[str, Any]
    """Its entry in run.json."""

    def depending_on(self, digest: str) -> "Plan":
        """The same plan, out of date once that digest changes."""
        both = fingerprint(self.entry["fingerprint"], digest)
        return replace(self, entry=self.entry | {"fingerprint": both})


class RunFolder:
    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self.record = path, record
        self.quoted = quote(str(path))  # for the commands that messages offer

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        start = f"Start one with: debias embed MODEL DATA --out {quote(str(path))}"
        try:
            record = json.loads((path / RECORD).read_bytes())
        except (FileNotFoundError, NotADirectoryError) as error:
            raise DebiasError(f"{path} isn't a run folder: it has no {RECORD}. {start}") from error
        except (OSError, ValueError) as error:
            raise DebiasError(
                f"Can't read {path / RECORD}: {error}. Restore it, or use a new folder."
            ) from error
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise DebiasError(f"{path / RECORD} wasn't written by debias. Use another folder.")
        if record["format"] > FORMAT:
            raise DebiasError(
                f"{path} has format version {record['format']}, and this debias reads up to "
                f"{FORMAT}. Upgrade debias-cli."
            )
        moving.follow(record, path)
        return cls(path, record)

    @classmethod
    def open_or_start(cls, path: Path, inputs: list[Path]) -> "RunFolder":
        """Writes nothing yet. Refuses a folder where a run would replace the user's own files."""
        for given in inputs:
            if any(given.resolve().is_relative_to(path.resolve() / name) for name in OWN_NAMES):
                raise DebiasError(f"A run in {path} would replace {given}. Choose another --out.")
        if (path / RECORD).exists():
            return cls.open(path)
        if taken := [name for name in OWN_NAMES if (path / name).exists()]:
            raise DebiasError(
                f"{path} isn't a run folder, and a run would replace its {listed(taken)}. "
                "Choose another --out."
            )
        return cls(path, {"format": FORMAT, "stages": {}})

    def save(self) -> None:
        files.write(self.path / RECORD, files.as_json(self.record))

    def file(self, name: str, candidate: str = "") -> Path:
        return self.path / CANDIDATES / candidate / name if candidate else self.path / name

    def entry(self, stage: Stage, candidate: str = "") -> dict[str, Any]:
        return self.record["stages"].get(_key(stage, candidate), {})

    def candidates(self) -> dict[str, str]:
        """Each candidate's method."""
        stages = self.record["stages"].items()
        return {key.split("/")[0]: e["inputs"] for key, e in stages if key.endswith("/taskset")}

    def is_masked(self, candidate: str) -> bool:
        return self.entry(TASKSET_STAGE, candidate).get("result", {}).get("masked", True)

    def training_stages(self, candidate: str) -> list[Stage]:
        return [MASK_STAGE, FINETUNE_STAGE] if self.is_masked(candidate) else [FINETUNE_STAGE]

    def is_done(self, stage: Stage, candidate: str = "") -> bool:
        """Whether its files are whole, and were made from what the earlier stages now hold."""
        stage = self._standing_for(stage, candidate)
        entry = self.entry(stage, candidate)
        return (
            bool(entry.get("fingerprint"))
            and entry["sizes"] == self._sizes(stage, candidate)
            and (stage.after is None or self.is_done(stage.after, candidate))
            and entry["after"] == self._upstream(stage, candidate)
        )

    def require(self, stage: Stage, candidate: str = "") -> None:
        if self.is_done(stage, candidate):
            return
        stage = self._standing_for(stage, candidate)
        if stage.after is None:
            raise DebiasError(
                f"{self.path} lacks its embeddings. First run: debias embed MODEL DATA "
                f"--out {self.quoted}"
            )
        self.require(stage.after, candidate)
        state = "is out of date" if self.entry(stage, candidate) else "hasn't been run"
        raise DebiasError(
            f"The stage {_key(stage, candidate)} {state} in {self.path}. First run: "
            f"debias {stage.name} {self.quoted}{self._naming(stage, candidate)}"
        )

    def plan(
        self,
        stage: Stage,
        given: Mapping[str, Any],
        candidate: str = "",
        inputs: str = "",
        method: Method | None = None,
    ) -> Plan:
        """An option that isn't given keeps the value last given to this or an earlier stage."""
        if stage.after:
            self.require(stage.after, candidate)
        inherited = self._options(stage.after, candidate)
        own = self._kept(stage, candidate) | {
            name: value for name, value in given.items() if name in (*stage.settings, "seed")
        }
        own = {name: value for name, value in own.items() if inherited.get(name) != value}
        settings = (method.settings if method else Settings.of)(inherited | own)
        uses = method.uses(settings) if method else stage.settings
        used = {name: getattr(settings, name) for name in stage.settings if name in uses}
        after = self._upstream(stage, candidate)
        entry = {"options": own, "settings": used, "inputs": inputs, "after": after}
        return Plan(
            stage, candidate, settings, entry | {"fingerprint": fingerprint(used, inputs, after)}
        )

    def skip(self, plan: Plan) -> bool:
        """Whether the stage has been run as planned. If so, its options are still noted."""
        entry = self.entry(plan.stage, plan.candidate)
        same = entry.get("fingerprint") == plan.entry["fingerprint"]
        if not (same and self.is_done(plan.stage, plan.candidate)):
            return False
        if entry["options"] != plan.entry["options"]:
            entry["options"] = plan.entry["options"]
            self.save()
        log.info("%s is up to date.", _key(plan.stage, plan.candidate))
        return True

    @contextmanager
    def publishing(self, plan: Plan, result: Mapping[str, Any]) -> Iterator[None]:
        """The stage counts as not run while the block puts its files in place."""
        key = _key(plan.stage, plan.candidate)
        self.record["stages"][key] = plan.entry | {"fingerprint": None}
        self.save()
        yield
        sizes = self._sizes(plan.stage, plan.candidate)
        self.record["stages"][key] = plan.entry | {"sizes": sizes, "result": dict(result)}
        self.save()

    def publish(self, plan: Plan, contents: Mapping[str, bytes], result: Mapping[str, Any]) -> None:
        with self.publishing(plan, result):
            for name, content in contents.items():
                files.write(self.file(name, plan.candidate), content)

    def remembered(self, candidate: str, with_design: bool) -> dict[str, Any]:
        """The options that were last given to the candidate's own stages."""
        design = self.entry(TASKSET_STAGE, candidate).get("options", {}) if with_design else {}
        return design | self._kept(MASK_STAGE, candidate) | self._kept(FINETUNE_STAGE, candidate)

    def forget_options(self) -> None:
        """All but a candidate's design, which holds for as long as its task set does."""
        for key, entry in self.record["stages"].items():
            design = DESIGN if key.endswith("/taskset") else ()
            entry["options"] = {n: v for n, v in entry["options"].items() if n in design}

    def _kept(self, stage: Stage, candidate: str) -> dict[str, Any]:
        options = self.entry(stage, candidate).get("options", {})
        forgotten = DESIGN if stage is TASKSET_STAGE else SELECTING
        return {name: value for name, value in options.items() if name not in forgotten}

    def _standing_for(self, stage: Stage, candidate: str) -> Stage:
        """A candidate with no mask goes from its task set straight to fine-tuning."""
        return TASKSET_STAGE if stage is MASK_STAGE and not self.is_masked(candidate) else stage

    def _sizes(self, stage: Stage, candidate: str) -> dict[str, int]:
        home = self.file("", candidate if stage.per_candidate else "")
        found = (path for pattern in stage.outputs for path in home.glob(pattern))
        return {path.relative_to(home).as_posix(): path.stat().st_size for path in found}

    def _upstream(self, stage: Stage, candidate: str) -> str | None:
        if stage.after is None:
            return None
        return self.entry(self._standing_for(stage.after, candidate), candidate).get("fingerprint")

    def _options(self, stage: Stage | None, candidate: str) -> dict[str, Any]:
        if stage is None:
            return {}
        stage = self._standing_for(stage, candidate)
        return self._options(stage.after, candidate) | self.entry(stage, candidate)["options"]

    def _naming(self, stage: Stage, candidate: str) -> str:
        if not (stage.per_candidate and candidate):
            return ""
        method = self.candidates().get(candidate, candidate)
        words = ["--method", method, *(["--name", candidate] if method != candidate else [])]
        if stage is TASKSET_STAGE:  # which would forget these
            for name, value in self.entry(stage, candidate).get("options", {}).items():
                for each in value if isinstance(value, list | tuple) else [value]:
                    words += [flag(name), str(each)]
        return f" {join(words)}"


def _key(stage: Stage, candidate: str) -> str:
    return f"{candidate}/{stage.name}" if stage.per_candidate and candidate else stage.name
