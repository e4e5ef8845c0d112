"""What might be a shortcut in a text: the marks that it contains, and measures of its form."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from debias_cli.base.errors import DebiasError, listed
from debias_cli.base.options.loading import as_listed, as_typed
from debias_cli.base.options.settings import PROPERTY, WORDS
from debias_cli.base.spelling import loosely
from debias_cli.data.attribute import Attribute
from debias_cli.data.digests import digest
from debias_cli.data.groups.groups import FEWEST
from debias_cli.data.modality import WordLists
from debias_cli.data.text import sentences
from debias_cli.data.text.marks import LETTER, PATTERNS, UNSPACED, Mark, repeated_strings
from debias_cli.data.text.reading import Parts

Knows = Callable[[str], bool]
"""Says whether the model's tokenizer knows a word."""

SOURCE, STRINGS, TERMS = "text", "strings", "terms"
STRING = "repeated string"
HASHED = 1024
MEANINGFUL = ("negation",)
"""Lists whose words change what a text says. They may be the class's proper evidence, and
inserting one may change the class."""
PARTICLES = ("negation", "dialect words")
"""Lists whose words fit no neutral sentence."""
TOPICAL = ("countries", "nationalities", "ages", "occupations", "political labels")
"""Lists whose words may say what a text is about. They are swapped, and never inserted."""
WORD = re.compile(rf"{LETTER}+(?:['\u2019]{LETTER}+)?|[{UNSPACED}]")
MOST_WORDS = 100
"""The most words of one list that a repair weighs one by one."""
CLASS_WORDS = 10
CLEARLY = 2
"""The z-score above which a word is listed as tied to a class."""


def insertable(attribute: Attribute, knows: Knows) -> list[str]:
    """Return the words of a list that are worth inserting, given which the tokenizer `knows`.

    To the model, a word that it doesn't know is like any other, and so is no test of the list.
    """
    words = dict.fromkeys(word for line in attribute.swaps for word in line)
    return [word for word in words if word.casefold() in attribute.wanted or knows(word)]


def _share(test: Callable[[str], bool]) -> Callable[[Parts], float]:
    return lambda parts: sum(map(test, text := "".join(parts))) / len(text)


def _overlap(parts: Parts) -> float:
    """Return the share of the second text's words that the first has too."""
    first, second = ({*WORD.findall(part.casefold())} for part in (parts[0], parts[-1]))
    return len(first & second) / max(1, len(second))


MEASURES: dict[str, tuple[Callable[[Parts], float], str, str]] = {
    "length": (lambda parts: sum(map(len, parts)), "shorter", "longer"),
    "capitals": (_share(str.isupper), "with fewer capitals", "with more capitals"),
    "punctuation": (
        _share("!?.,;:".__contains__),
        "with less punctuation",
        "with more punctuation",
    ),
    "overlap of the pair": (_overlap, "with less overlap", "with more overlap"),
}
"""For each measure, its function and the names of the texts below and above its median."""


def attributes(
    texts: Sequence[Parts], labels: np.ndarray, lists: WordLists, knows: Knows
) -> list[Attribute]:
    """Return the attributes that an edit can test, and those that have some texts of each value."""
    marks = _marks(lists)
    found = [_built_in(name, texts, marks) for name in marks | MEASURES]
    for string, mark in repeated_strings(texts).items():
        each = _marked(STRING, f'"{string}"', mark, texts)
        # A phrase that only one class has, such as "Highly recommended", may be its own evidence.
        is_shared = bool((np.bincount(labels, each.codes) >= FEWEST).sum() > 1)
        each = replace(
            each, source=STRINGS, quote=f'"{string}"', external=is_shared, is_exact=is_shared
        )
        shortcut = WORDS + '"' + string.replace('"', '""') + '"'
        found.append(replace(each, shortcut=shortcut, lasting_form=_by_digest(string)))
    return [
        each
        for each in found
        if _is_insertable(each, knows) or np.bincount(each.codes, minlength=2).min() >= FEWEST
    ]


def described(texts: Sequence[Parts]) -> np.ndarray:
    """Return which words and signs each text has, hashed into columns, and its MEASURES."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        n_features=HASHED, token_pattern=rf"{WORD.pattern}|\S", binary=True, dtype=np.float32
    )
    amounts = pd.DataFrame([[each[0](parts) for each in MEASURES.values()] for parts in texts])
    bags = hashing.transform(map(" ".join, texts)).toarray()
    return np.hstack([bags, amounts.rank(pct=True).to_numpy(np.float32)])


def _by_digest(string: str) -> str:
    """Return the name by which a review file knows a repeated string, without quoting it."""
    return f"{PROPERTY}{STRING} {digest(string.encode()) % 2**64:016x}"


def _is_insertable(attribute: Attribute, knows: Knows) -> bool:
    """Return whether there is a word to insert: one from the texts, or one of a list."""
    return attribute.is_exact and bool(attribute.codes.any() or insertable(attribute, knows))


def named(shortcut: str, texts: Sequence[Parts], lists: WordLists, knows: Knows) -> Attribute:
    """Return the attribute that a --shortcut names. The user says that it isn't the class."""
    marks = _marks(lists)
    names = {loosely(name): name for name in marks | MEASURES}
    if shortcut.startswith(WORDS):
        words = as_listed(shortcut.removeprefix(WORDS))
        name = f"word{'s' * (len(words) > 1)} {listed(words, 3)}"
        mark = Mark.of_words([words], [sentences.kind_of("", words, lists)])
        marked = _marked(name, "a listed word", mark, texts)
        found = replace(marked, wanted=[*map(str.casefold, words)])
    elif shortcut.startswith(PROPERTY) and (key := loosely(shortcut[len(PROPERTY) :])) in names:
        found = _built_in(names[key], texts, marks)
    elif shortcut.startswith(PROPERTY + STRING):
        strings = {_by_digest(string): mark for string, mark in repeated_strings(texts).items()}
        if shortcut not in strings:
            raise DebiasError("That string is no longer repeated in the texts.")
        found = replace(_marked(STRING, "the string", strings[shortcut], texts), source=STRINGS)
    else:
        raise DebiasError(
            f'For a text classifier, --shortcut takes a list of words such as "{WORDS}gay,muslim", '
            f'or "{PROPERTY}NAME" with one of these names: {listed(names.values(), 30)}.'
        )
    if not (np.ptp(found.codes) or _is_insertable(found, knows)):
        raise DebiasError(
            f"Every text is {found.values[found.codes[0]]}, so --shortcut {shortcut!r} has nothing "
            "to compare. Name something that only some of the texts have."
        )
    return replace(found, shortcut=shortcut, external=True)


def term(word: str, texts: Sequence[Parts]) -> Attribute:
    """Return the attribute of a word that goes with a class. It isn't known to be apart from it."""
    quote = f'"{word}"'
    found = _marked(f"word {quote}", quote, Mark(Mark.of_words([[word]]).pattern), texts)
    lasting = WORDS + as_typed([word])
    return replace(found, source=TERMS, quote=quote, is_exact=False, lasting_form=lasting)


def class_words(texts: Sequence[Parts], labels: np.ndarray) -> dict[int, list[str]]:
    """Return the words that are most clearly tied to each class."""
    scores = ties((WORD.findall(" ".join(parts).casefold()) for parts in texts), labels)
    tops = {label: own.most_common(CLASS_WORDS) for label, own in scores.items()}
    found = {label: [word for word, z in top if z > CLEARLY] for label, top in tops.items()}
    return {label: words for label, words in found.items() if words}


def ties(words: Iterable[Iterable[str]], labels: np.ndarray) -> dict[int, Counter[str]]:
    """Score each class's words by the z-score of their log odds ratio. Each text has its words."""
    counts, every = {int(label): Counter[str]() for label in np.unique(labels)}, Counter[str]()
    for own, label in zip(words, labels.tolist(), strict=True):
        counts[label].update(distinct := sorted({*own}))
        every.update(distinct)
    for label, here in counts.items():
        size, inside = int((labels == label).sum()), np.array([*here.values()])
        outside = np.array([every[word] for word in here]) - inside
        table = 0.5 + np.stack([inside, size - inside, outside, len(labels) - size - outside])
        scores = [1, -1, -1, 1] @ np.log(table) / np.sqrt((1 / table).sum(axis=0))
        counts[label] = Counter(dict(zip(here, scores.tolist(), strict=True)))
    return counts


def _marks(lists: WordLists) -> dict[str, Mark]:
    found = {name: Mark(pattern) for name, pattern in PATTERNS.items()}
    for name, lines in lists.items():
        kinds = [sentences.kind_of(*line, lists) for line in lines.items() if name not in PARTICLES]
        found[name] = Mark.of_words(lines.values(), kinds)._replace(is_topical=name in TOPICAL)
    return found


def _built_in(name: str, texts: Sequence[Parts], marks: dict[str, Mark]) -> Attribute:
    if name in marks:
        is_apart = name not in MEANINGFUL
        found = _marked(name, name, marks[name], texts)
        return replace(found, shortcut=PROPERTY + name, external=is_apart, is_exact=is_apart)
    measure, *values = MEASURES[name]
    amounts, rows = np.array([*map(measure, texts)]), np.arange(len(texts))
    # If most texts tie at the median, they go to whichever side leaves the two more even.
    sides = amounts > np.median(amounts), amounts >= np.median(amounts)
    codes = min(sides, key=lambda side: abs(side.mean() - 0.5)).astype(np.int64)
    names = [*map(str, values)]
    return Attribute(name, SOURCE, names, rows, codes, np.ones(len(rows)), shortcut=PROPERTY + name)


def _marked(name: str, thing: str, mark: Mark, texts: Sequence[Parts]) -> Attribute:
    """Return an attribute whose value is 1 for the texts that contain a mark."""
    found = [{*map(str.casefold, mark.found_in(parts))} for parts in texts]
    counts = Counter(word for own in found for word in sorted(own))
    common = [word for word, count in counts.most_common(MOST_WORDS) if count >= FEWEST]
    words = (
        np.array([[word in own for word in common] for own in found], bool) if mark.swaps else None
    )
    return Attribute(
        name=name,
        source=SOURCE,
        values=[f"without {thing}", f"with {thing}"],
        rows=np.arange(len(texts)),
        codes=np.array([*map(bool, found)], dtype=np.int64),
        weights=np.ones(len(texts)),
        is_exact=True,
        words=words,
        pattern=mark.pattern,
        swaps=mark.swaps,
        kinds=mark.kinds if sentences.suit(texts) else (),
        is_topical=mark.is_topical,
        wanted=[*counts] if mark.swaps else [],
    )
