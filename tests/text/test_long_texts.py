"""Texts so long that any step of quadratic time would never end."""

import pytest

from debias_cli.data.text import attributes, marks, passages


@pytest.mark.parametrize("filler", [" ", "\t\xa0", "-", " -", ". ", "a", "a'", "@", "#", "www."])
def test_a_long_run_of_one_string_is_searched(filler):
    text = f"so {filler * 300_000}x end  [Sent by phone]"
    assert [
        *marks.repeated_strings([(text,), *((f"{n} [Sent by phone]",) for n in range(99))])
    ] == ["[Sent by phone]"]
    assert attributes.WORD.findall(text)[-1] == "phone"
    for pattern in (*marks.PATTERNS.values(), marks.Mark.of_words([["so what"]]).pattern):
        assert len(marks.Mark(pattern).found_in((text,))) <= 1


@pytest.mark.parametrize("place", [0, 7, 150_000, 300_000])
def test_a_word_that_was_inserted_in_a_long_text_is_marked(place):
    words = [f"w{number % 101}" for number in range(300_000)]
    before, after = (" ".join(words),), (" ".join([*words[:place], "Maria", *words[place:]]),)
    for text, other, wanted in ((after, before, ["Maria"]), (before, after, [])):
        passage = passages.with_changes(text, other)
        assert [piece for piece, is_marked in passage if is_marked] == wanted
