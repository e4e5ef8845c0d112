"""What a column's values mean: topics or patients, and shares or levels."""

import numpy as np
import pytest
from support import AS_STORED, answered, reads_red

import debias_cli
from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.groups.columns import column_attribute
from debias_cli.data.listing import Source


@pytest.mark.parametrize(
    ("column", "values", "are_subjects"),
    [
        ("subject", ["food", "people", "sport"], False),
        ("subject", ["S1", "S2"], True),
        ("identity", [f"Ann {letter}" for letter in "ABCDEFGHIJKLM"], True),
        ("patient", ["Ann", "Bob"], True),
    ],
)
def test_a_few_words_under_subject_are_topics(tmp_path, column, values, are_subjects):
    lines = [f"path,label,{column}", *(f"{n}.png,a,{value}" for n, value in enumerate(values))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    source = Source.open(tmp_path, LoadOptions())
    assert source.listing(source.splits).rows["subject"].all() == are_subjects
    assert source.parts[0].other_columns() == ([] if are_subjects else [column])


def test_shares_are_yes_from_one_half_as_labels_and_as_groups(tmp_path):
    labels = {0.0: "a", 0.3: "a", 0.5: "b", 0.833333: "b"}
    shares = [0.0, 0.2, 0.4, 0.5, 0.7, 1.0]
    blocks = [(1, "test", *pair, share) for pair in labels.items() for share in shares]
    data = answered(tmp_path, blocks, ["male"])
    result = debias_cli.evaluate(reads_red(), data, groups=["male"], **AS_STORED)
    assert result.accuracy == 1
    assert [group.samples for group in result.groups] == [6] * 4


@pytest.mark.parametrize(
    ("cells", "values", "codes"),
    [
        (
            ["\uff10\uff0e\uff12", "0,5", "1", "NA", ""],
            ["under 0.5", "0.5 or more"],
            [0, 1, 1, -1, -1],
        ),
        (["0.1", "0.2"], ["0.1", "0.2"], [0, 1]),
        (["0.2", "1.5"], ["0.2", "1.5"], [0, 1]),
        (["EU", "NA", "#N/A"], ["EU", "NA"], [0, 1, -1]),
    ],
)
def test_the_values_of_an_audited_column(cells, values, codes):
    attribute = column_attribute("column", np.array(cells, dtype=object))
    assert (list(attribute.values), attribute.codes.tolist()) == (values, codes)
