"""The shortcuts that an evaluation is given, as they are read in the rows that it scores."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from debias_cli.auditing import flips, sampling
from debias_cli.auditing.editing import Editing
from debias_cli.auditing.findings import PEOPLE
from debias_cli.auditing.reader import Reader
from debias_cli.auditing.review.examples import Catalogue, Sorted
from debias_cli.auditing.review.parsing import read_review
from debias_cli.auditing.review.shortcut import Review, Shortcut
from debias_cli.auditing.vocabulary import Vocabulary
from debias_cli.base.errors import DebiasError
from debias_cli.base.options.settings import NO_ENCODER, Settings, columns_among
from debias_cli.base.runtime import Runtime, random_stream, silent
from debias_cli.data import digests, screening
from debias_cli.data.attribute import Attribute, distinct_titles
from debias_cli.data.labels import output_indices
from debias_cli.data.listing import UNSPLIT
from debias_cli.data.manifest import TRAIN, VAL, Manifest
from debias_cli.data.modality import WordEncoder
from debias_cli.data.rows import Rows
from debias_cli.data.sample import Sample, budget, first_budget
from debias_cli.evaluation.scored_rows import Attributes, ScoredRows
from debias_cli.evaluation.sufficiency import Scored
from debias_cli.models.checkpoint import Checkpoint
from debias_cli.models.inputs.opening import as_path, manifest_of

log = logging.getLogger(__name__)


def review_of(settings: Settings) -> Review:
    return read_review(path) if (path := as_path(settings.review)) else Review()


def with_columns(groups: Attributes, review: Review) -> Attributes:
    """Add the columns of a review's accepted shortcuts to the true groups that were asked for."""
    if isinstance(groups, Mapping):
        return groups
    named = [groups] if isinstance(groups, str) else groups
    return [*dict.fromkeys([*named, *(each.column for each in review.accepted if each.column)])]


@dataclass
class ScoredShortcuts:
    """A shortcut's examples are training or validation rows, so some of those are read too.

    They come from DATA or, if it lacks them, from the `run` that the model or the user points to.
    """

    rows: ScoredRows
    checkpoint: Checkpoint
    manifest: Manifest
    runtime: Runtime
    run: Rows | None = None
    _embedded: dict[int, np.ndarray] = field(default_factory=dict)
    _learned: dict[str, Attribute] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.rows.request.settings

    @cached_property
    def review(self) -> Review:
        return review_of(self.settings)

    @cached_property
    def estimated(self) -> list[Shortcut]:
        """The shortcuts whose values are in no column."""
        if columns_among(self.settings.shortcut):
            raise DebiasError("Here --shortcut takes words. Name a column with --group.")
        accepted = [each for each in self.review.accepted if not each.column]
        return [*accepted, *map(Shortcut.of, self.settings.shortcut)]

    def values(self) -> dict[str, np.ndarray]:
        """Return each scored row's value of each estimated shortcut, under a name of its own.

        If there are too many rows, each class is sampled at random, and the other rows get "".
        """
        alone = self._reader(self.manifest, self._sample)
        found = [
            self._in_both(each)
            if each.examples or (each.measure and each.decision)
            else alone.read(each).attribute
            for each in self.estimated
        ]
        if any(each.personal for each in found):
            log.warning(PEOPLE)
        rows = np.arange(len(self.manifest))
        return {
            name: np.array([*each.values, ""], dtype=object)[each.at(rows)]
            for name, each in zip(distinct_titles(found), found, strict=True)
        }

    def flip_tests(self, baseline: Checkpoint | None, scored: Scored) -> list[flips.Tested]:
        """Edit the scored rows to break each shortcut, and ask the model and any baseline."""
        both, count = self._both[0], len(self.manifest)

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, len(both) - count))

        def model(checkpoint: Checkpoint, own: Manifest, correct: np.ndarray) -> flips.Model:
            if both.files and own is not both:
                own = replace(both, inputs=own.modality.items(both.files), modality=own.modality)
            size, runtime, classes = self.settings.batch_size, self.runtime, checkpoint.classes
            editing = Editing(checkpoint, own, size, runtime, lambda _, __, run: run(), classes)
            return flips.Model(editing, checkpoint.classes, padded(correct))

        subjects = self.manifest.subject_of_rows()
        units = pd.DataFrame({"subject": subjects, "label": self.manifest.labels})
        counted = scored.counted & ~units.assign(kept=scored.counted).duplicated().to_numpy()
        before = scored.baseline_correct
        test = flips.FlipTest(
            model(self.checkpoint, both, scored.correct),
            model(*self.rows.for_model(baseline), before)
            if baseline and before is not None
            else None,
            both.labels,
            padded(np.ones(count, bool)),
            padded(counted),
        )
        reviewed = {each.column: each for each in self.review.accepted if each.column}
        columns = [reviewed.get(name, Shortcut(column=name)) for name in self.manifest.attributes]
        shortcuts, found = [*self.estimated, *columns], list[flips.Tested]()
        for shortcut in shortcuts:
            self.runtime.progress("Editing examples", len(found), len(shortcuts))
            found.append(test.tested(self._in_both(shortcut)))
        self.runtime.progress("Editing examples", len(found), len(shortcuts))
        return found

    def _in_both(self, shortcut: Shortcut) -> Attribute:
        """Read a shortcut in the scored rows and in the training rows that follow them."""
        if (key := repr(shortcut)) not in self._learned:
            examples = self._both[1].get(shortcut.name) if shortcut.examples else None
            self._learned[key] = self._joint_reader.read(shortcut, examples).attribute
        return self._learned[key]

    @cached_property
    def _joint_reader(self) -> Reader:
        both, count = self._both[0], len(self.manifest)
        more = np.arange(count, len(both))

        def sample() -> Sample:
            rows, weights = self._sample()
            return Sample(np.r_[rows, more], np.r_[weights, np.ones(len(more))])

        return replace(self._reader(both, sample), teaching=np.arange(len(both)) >= count)

    def _sample(self) -> Sample:
        manifest, rng = self.manifest, random_stream(self.settings.seed, "audit")
        size = budget(self.runtime.device.type, len(manifest.task.parts(manifest.labels)))
        size = len(manifest) if manifest.modality.is_measured_whole else size
        numbers = manifest.image_numbers  # all labels draw images in one order, and so share many
        order = 0 if numbers is None else rng.permutation(numbers.max() + 1)[numbers]
        return Sample.of(manifest.labels, size, rng, order)

    def _reader(self, manifest: Manifest, sample: Callable[[], Sample]) -> Reader:
        def embed(rows: np.ndarray) -> np.ndarray:
            if missing := [row for row in rows.tolist() if row not in self._embedded]:
                given = manifest, np.array(missing), self.runtime.progress, sampling.shared_cache()
                found = sampling.embed_images(self._encoder, *given)
                self._embedded.update(zip(missing, found, strict=True))
            return np.stack([self._embedded[row] for row in rows.tolist()])

        modality, classes = manifest.modality, self.checkpoint.classes
        has_encoder = (
            modality.reads_words and sampling.resolved(self.settings.encoder) != NO_ENCODER
        )
        return Reader(
            manifest=manifest,
            vocabulary=Vocabulary.read(as_path(self.settings.vocabulary), modality.reads_lists),
            sample=sample,
            cells=manifest.attributes.__getitem__,
            measure=lambda drawn: sampling.measured(manifest, classes, drawn, self.runtime),
            embed=embed if has_encoder else None,
            texts=lambda prompts: self._encoder.texts(prompts),
            likely=0.5,  # Doubtful rows in a rare group would flatter the model.
        )

    @cached_property
    def _encoder(self) -> WordEncoder:
        name = sampling.resolved(self.settings.encoder)
        return self.manifest.modality.encoder(name, self.runtime, self.settings.allow_bf16)

    @cached_property
    def _both(self) -> tuple[Manifest, dict[str, Sorted]]:
        """The scored rows followed by some training rows, and each entry's examples among those."""
        entries, noted = [e for e in self.review.accepted if e.examples], self.review.digests
        names = [name for each in entries for own in each.examples.values() for name in own]
        catalogues = self._catalogues(with_unsplit=bool(names))
        best, most = None, -1
        while most < len(names) and (catalogue := next(catalogues, None)):
            held = sum(catalogue.row(name, noted.get(name)) is not None for name in names)
            best, most = (catalogue, held) if held > most else (best, most)
        if best is None:
            for entry in (each for each in entries if not each.words):
                raise DebiasError(
                    f'The shortcut "{entry.name}" is defined by examples, which are training or '
                    "validation rows. Give DATA that has those splits too, or give --run the "
                    "folder of the repair."
                )
            return self.manifest, {}
        located = {each.name: best.located(each, noted) for each in entries}
        kept = np.unique(np.concatenate([self._drawn(best), *(e.rows for e in located.values())]))
        examples = {
            name: Sorted(len(self.manifest) + np.searchsorted(kept, each.rows), each.codes)
            for name, each in located.items()
        }
        return self.manifest.followed_by(best.manifest, kept), examples

    def _drawn(self, catalogue: Catalogue) -> np.ndarray:
        """Draw readable rows evenly from the classes, with all of each image's rows together."""
        manifest, rng = catalogue.manifest, random_stream(self.settings.seed, "training sample")
        rows = Sample.of(manifest.labels, first_budget(1), rng).rows
        assert manifest.files, "a catalogue is of files"
        faults = screening.unreadable(manifest.files.at(rows), manifest.modality, silent)
        rows, numbers = np.delete(rows, [*faults]), manifest.image_numbers
        return rows if numbers is None else np.flatnonzero(np.isin(numbers, numbers[rows]))

    def _catalogues(self, with_unsplit: bool) -> Iterator[Catalogue]:
        """Yield the training and validation rows of DATA, and then those of the run."""
        source, found = self.rows.source, None
        if source is None:
            return
        if splits := source.splits & {TRAIN, VAL, *([UNSPLIT] if with_unsplit else [])}:
            for columns in (self.rows.request.columns, []):  # only the scored rows need those
                with suppress(DebiasError):
                    found = found or manifest_of(source.listing(splits, columns), self.checkpoint)
        if found and (files := found.files):
            yield Catalogue(found, lambda rows: digests.of_files(files.at(rows)))
        if run := self.run:
            with suppress(DebiasError):  # its checkpoint or its data may have gone
                labels = output_indices(run.samples["label"], self.checkpoint.classes)
                if (own := replace(run.manifest, labels=labels)).files:
                    yield replace(Catalogue.of(run), manifest=own)
