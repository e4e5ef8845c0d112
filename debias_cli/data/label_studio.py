"""Reading Label Studio's exports, with their tasks, choices and server paths."""

import json
import logging
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from debias_cli.base.documents import from_json
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.loading import LoadOptions, as_listed
from debias_cli.data import columns
from debias_cli.data.exports import as_cell
from debias_cli.data.table import Table

log = logging.getLogger(__name__)

ANNOTATION = "annotation_id"
BOOKKEEPING = (ANNOTATION, "id", "annotator", "agreement", "created_at", "updated_at", "lead_time")
CONTROLS = ("choices", "taxonomy")
"""The kinds of annotation that classify a whole image or text."""


def is_task(record: Any) -> bool:
    """Return whether a record is a task of the full JSON export, with its annotations inside."""
    return isinstance(record, dict) and "annotations" in record and "data" in record


def rows_of(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Make a row of each of a task's annotations, as the CSV export does."""
    for annotation in task["annotations"]:
        if not annotation.get("was_cancelled"):
            chosen = {
                result["from_name"]: json.dumps({result["type"]: result["value"][result["type"]]})
                for result in annotation["result"]
                if result.get("type") in CONTROLS
            }
            yield task["data"] | chosen | {ANNOTATION: annotation.get("id", 0)}


def completed(table: Table, options: LoadOptions) -> Table:
    """Rewrite each choice as a plain label. In an export, find the column of annotations too."""
    rows, controls = table.rows.copy(deep=False), []
    inputs = {options.path_column, *as_listed(options.text_column or "")}
    inputs |= {*columns.usual(table.names, (*columns.TEXTS, *columns.PATHS))}
    for place, (name, cells) in enumerate(table.rows.items()):
        objects = () if name in inputs else cells[cells.str.startswith(("{", "[{"))].unique()
        if plain := {cell: label for cell in objects if (label := _plain(cell)) != cell}:
            rows.isetitem(place, cells.map(plain).fillna(cells).array)
            controls.append(str(name))
    if not table.has(ANNOTATION):
        return replace(table, rows=rows)
    if table.has("annotator"):
        rows = rows[table.column(ANNOTATION) != ""]
        if rows.empty:
            raise DebiasError(
                f"No task in the Label Studio export {table.path} is annotated. Annotate some "
                "tasks, and export the project again."
            )
        if skipped := len(table.rows) - len(rows):
            log.warning("Left out %s unlabelled tasks in %s.", f"{skipped:,}", table.path)
    # Each project names its own control, such as "topic".
    controls = controls or [name for name in table.names if name not in {*BOOKKEEPING, *inputs}]
    return replace(table, rows=rows, label=controls[0] if len(controls) == 1 else None)


def file_path(cell: str) -> str:
    """Extract a file's path from its URL on a Label Studio server or in a storage bucket."""
    if not re.match(r"[a-z][a-z0-9]+://|/data/(upload|local-files)/|/(tasks|storage-data)/", cell):
        return cell
    with suppress(ValueError):
        address = urlsplit(cell, allow_fragments=False)
        query = {
            key: values[0] for key, values in parse_qs(address.query.replace("+", "%2B")).items()
        }
        if "fileuri" in query:
            return file_path(urlsafe_b64decode(query["fileuri"]).decode())
        return "/" + (query.get("d") or query.get("filepath") or unquote(address.path)).lstrip("/")
    return cell


def uploaded_name(path: str) -> str | None:
    """Return an uploaded file's name without its folder on the server, or None for other paths."""
    found = re.fullmatch(r"(?:/data)?/upload/\d+/([^/]+)", path)
    return found[1] if found else None


def original_name(name: str) -> str:
    """Remove the prefix that the server gives to each file that is uploaded to it."""
    return re.sub(r"^[0-9a-f]{8}-", "", name)


def as_uploaded(name: str) -> str:
    """Spell a file's name as the server does."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _plain(cell: str) -> str:
    """Rewrite a JSON object of choices as one name or a list of names. Leave other cells alone."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        parsed = from_json(cell)
        objects = parsed if isinstance(parsed, list) else [parsed]
        chosen = [c for each in objects for c in next(filter(None, map(each.get, CONTROLS)), ())]
        if all(each.keys() & CONTROLS for each in objects):
            # A choice in a taxonomy is the path to a class.
            names = [str(each[-1] if isinstance(each, list) else each) for each in chosen]
            return as_cell(names)
    return cell
