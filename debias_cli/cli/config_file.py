"""Reading the settings from the file that --config names."""

import tomllib
from pathlib import Path
from typing import cast

from debias_cli.base.errors import DebiasError
from debias_cli.base.text_files import read_text
from debias_cli.methods.all_settings import checked
from debias_cli.options.keywords import Options


def read_config(path: Path) -> Options:
    """Return the settings in a TOML file, whose keys may be spelt with dashes or underscores."""
    try:
        table = tomllib.loads(read_text(path).replace("\xa0", " "))  # pasted no-break spaces
        named = {key.lower().replace("-", "_"): value for key, value in table.items()}
        return cast(Options, checked(named).given)
    except OSError as error:
        raise DebiasError(f"Can't read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise DebiasError(
            f"{path} isn't TOML: {error}. Write lines such as: sparsity = 0.5"
        ) from error
    except DebiasError as error:
        raise DebiasError(f"In {path}: {error}") from error
