"""The schema of run.json. Keys that a later release adds within this format are kept."""

from collections.abc import Callable
from pathlib import Path
from shlex import quote
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from debias_cli.base.documents import from_json
from debias_cli.base.errors import DebiasError
from debias_cli.data.rows import DataRecord
from debias_cli.evaluation.selection.score import Scores
from debias_cli.recipe.store.names import DEPLOY, OWN_NAMES, RECORD

FORMAT = 2


class _Part(BaseModel, extra="allow"):
    pass


class Result(_Part):
    """What a step found. Each step sets only its own fields."""

    shards: int = 0
    k: int = 0
    device: str = ""
    samples: int = 0
    hard_cases: int = 0
    masked: bool = True
    sparsity: float = 0
    validation: Scores | None = None
    encoder: dict[str, str] | None = None
    """The encoder's name, and the SHA-256 of its weights and of its settings."""
    found: dict[str, int | float] = {}
    shortcuts: list[str] = []
    """The names of the audit's findings from which the groups were made."""
    probed: bool = True
    """Whether the probe was used to infer the groups."""
    by_class: bool = False
    """Whether a task set's only groups are the classes."""
    mix: list[str] | None = None
    """The kinds of mixing that the audit's edits showed to suit the data, if it had a shortcut."""
    is_partial: bool = False
    """Whether some of the files to deploy couldn't be made."""


class Entry(_Part):
    """What one step was last run with, and what it wrote."""

    settings: dict[str, Any] = {}
    """The settings that had an effect on the step."""
    design: dict[str, Any] = {}
    """For a task set, the options that the user gave to define its candidate."""
    inputs: str = ""
    needs: dict[str, str | None] = {}
    """The key of each step whose results it was made from."""
    key: str | None = None
    """A digest of all that the step depends on. It is None until the step has finished."""
    sizes: dict[str, int] = {}
    """The size of each file that it wrote, by its path in the run folder."""
    checksums: dict[str, int] = {}
    """The CRC-32 of each of those files, where that is known."""
    seconds: float | None = None
    """How long the step took, since it was last resumed."""
    result: Result = Result()

    @field_validator("sizes")
    @classmethod
    def _inside(cls, sizes: dict[str, int]) -> dict[str, int]:
        """Refuse any path that isn't the run's own, since a step removes its former files."""
        for parts in (Path(name).parts for name in sizes):
            if not parts or parts[0] not in (*OWN_NAMES, DEPLOY) or ".." in parts:
                raise ValueError("a step has no such file")
        return sizes


class Traits(_Part):
    """What decides a model's answers, apart from what its fingerprint covers."""

    settings: str
    """A digest of a transformers model's config, and of its image processor or tokenizer."""
    transformers: str
    """The version of transformers that read those settings."""
    logits: list[float]


class ModelRecord(_Part):
    path: str | None
    options: dict[str, Any]
    trusted: list[str]
    fingerprint: str
    architecture: str
    library: str
    classes: list[str]
    preprocessing: dict[str, Any] | None
    probe_layer: str
    labels: list[str] = []
    """A multi-label model's outputs, each of which has two of the `classes`."""
    joined: list[str] = []
    """The class of each output, if several outputs count as one class."""
    inputs: str = "images"
    """The name of the kind of input that the model takes."""
    traits: Traits | None = None
    revision: str = ""
    """A digest that changes only when the `traits` do."""
    is_zero_shot: bool = False


class Record(_Part):
    format: int
    steps: dict[str, Entry]
    written: list[str]
    """The results and deployment files that the run wrote, as opposed to the user's own files."""
    home: str | None = None
    model: ModelRecord | None = None
    data: DataRecord | None = None


def read_record(folder: Path, upgraded: Callable[[dict[str, Any]], dict[str, Any]]) -> Record:
    """Read run.json. `upgraded` converts the contents of one that has an earlier format."""
    path, restore = folder / RECORD, "Restore the file from a backup, or use a new folder."
    try:
        stored = from_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DebiasError(
            f"{folder} isn't a run folder: it has no {RECORD}. Start one with: debias embed "
            f"MODEL DATA --out {quote(str(folder))}"
        ) from error
    except (OSError, ValueError) as error:
        raise DebiasError(f"Can't read {path}: {error}. {restore}") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise DebiasError(f"{path} wasn't written by debias. Use another folder.")
    if stored["format"] > FORMAT:
        raise DebiasError(
            f"{folder} has format version {stored['format']}, and this version of debias "
            f"reads only up to {FORMAT}. Upgrade debias-cli."
        )
    try:
        record = Record.model_validate(stored if stored["format"] == FORMAT else upgraded(stored))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise DebiasError(f"{path} is damaged at {key}. {restore}") from error
    if not (record.model and record.data):
        raise DebiasError(f"{path} is damaged at {'data' if record.model else 'model'}. {restore}")
    return record
