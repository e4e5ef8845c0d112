"""Fingerprinting a set of images by content, so that moving or copying them changes nothing."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from debias_cli.base.runtime import Progress
from debias_cli.data.from_dataset import DatasetInputs
from debias_cli.data.input_files import InputFiles
from debias_cli.data.manifest import Manifest
from debias_cli.data.parquet import PACKED

THREADS, CHUNK = 4, 256


def identify(manifest: Manifest, before: Mapping[str, str], progress: Progress) -> dict[str, str]:
    """Return a `digest` of the files' contents, and a `stamp` of their sizes and times.

    The files are read only if the stamp differs from that in `before`. Every file must exist.
    """
    if isinstance(manifest.inputs, DatasetInputs):
        return {"digest": manifest.inputs.digest}
    files, stamp = manifest.files, hashlib.sha256()
    assert files, "inputs come from a Dataset or from files"
    if all(path in files.held for path in files.paths):
        for row in range(len(files.paths)):
            stamp.update(hashlib.sha256(files.content(row)).digest())
        return {"digest": stamp.hexdigest()}
    paths = list(dict.fromkeys(m[1] if (m := PACKED.fullmatch(p)) else p for p in files.paths))
    for path in paths:
        with files.blaming(path):
            stat = (files.root / path).stat()
        stamp.update(repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    if stamp.hexdigest() == before.get("stamp"):
        return dict(before)
    return {"stamp": stamp.hexdigest(), "digest": _digest(files, paths, progress)}


def _digest(files: InputFiles, paths: list[str], progress: Progress) -> str:
    def digests(start: int) -> list[bytes]:
        found = []
        for path in paths[start : start + CHUNK]:
            with files.blaming(path), (files.root / path).open("rb") as file:
                found.append(hashlib.file_digest(file, "sha256").digest())
        return found

    digest, task, done = hashlib.sha256(), "Computing the files' checksums", 0
    progress(task, done, len(paths))
    pool = ThreadPoolExecutor(THREADS)
    try:
        for chunk in pool.map(digests, range(0, len(paths), CHUNK)):
            digest.update(b"".join(chunk))
            progress(task, done := done + len(chunk), len(paths))
    finally:
        pool.shutdown(cancel_futures=True)
    return digest.hexdigest()
