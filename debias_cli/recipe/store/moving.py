"""Finding MODEL and DATA again, when they have moved together with the run folder."""

import os
from pathlib import Path

from debias_cli.recipe.store.record import Record


def follow(record: Record, folder: Path) -> None:
    """Replace each missing path by the one at the same place relative to `folder`, if it exists."""
    old, new = record.home, folder.resolve()
    if not (old and record.model and record.data) or old == str(new):
        return
    model, data = vars(record.model), vars(record.data)
    places = [(model, "path"), (data["options"], "images")]
    places += [(model["options"], key) for key in ("arch", "base")]
    for holder, key in (*places, (data, "path"), (data, "val"), (data, "images")):
        path, code, function = (holder.get(key) or "").partition(".py:")
        gone = Path(path + code.rstrip(":"))
        if gone.is_absolute() and not gone.exists() and gone.anchor == Path(old).anchor:
            found = Path(os.path.normpath(new / os.path.relpath(gone, old)))
            if found.exists():
                holder[key], record.home = f"{found}:{function}" if code else str(found), str(new)
