"""Where the benchmarks find their data, and where they keep their work.

Each benchmark reads only what it needs of SOURCES. `docs/results.md` names each set's authors.

    celeba/          img_align_celeba/, list_attr_celeba.txt and identity_CelebA.txt
    waterbirds/      the download, as it is unpacked
    isic/            ISIC-2017_Training_Data/, ISIC-2017_Training_Part3_GroundTruth.csv and
                     isic_bias.csv
    solar/           ELPV's images/ and labels.csv
    ham10000/        images/, HAM10000_metadata.csv and isic_inferred_wocarcinoma.csv
    mri/             Training/ and Testing/
    utkface/         the images
    pacs/, office/   SOURCE/CLASS/IMAGE
    yale/            a folder for each person
    tweets/          labeled_data.csv, and HateCheck's test_suite_cases.csv
    hatexplain/      dataset.json
    sst2/            dev.tsv and test.tsv, each with a sentence and its label on a line
    cifar10.tar.xz   the folders automobile, deer, frog, horse, ship and truck
    glyphs.npz       28 by 28 uint8 images, in the arrays digit0 to digit9, pullover and coat

Finished trials are kept under --root, so delete a benchmark's results after you change debias.
"""

import argparse
from pathlib import Path


def add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sources", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument(
        "--root",
        type=Path,
        default=Path.home() / ".cache" / "debias-benchmarks",
        help="where beds and results are kept",
    )
