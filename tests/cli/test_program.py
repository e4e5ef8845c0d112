"""The installed program, in a process of its own."""

import os
import platform
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from support import BOTH, COLUMNS, LIGHT_COLLECTION, QUICK, contents, debias, evaluation, ok

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCH_AFTER_MAIN = """
from debias_cli.cli.app import main

try:
    main()
finally:
    import torch
"""
FAULTS_AFTER_MAIN = """
from resource import RUSAGE_SELF, getrusage
from debias_cli.cli.app import main

def faults():
    before = getrusage(RUSAGE_SELF).ru_minflt
    b"x" * 2**26
    return getrusage(RUSAGE_SELF).ru_minflt - before

try:
    main()
finally:
    print(faults(), faults())
"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_the_installed_command_starts():
    command = shutil.which("debias", path=Path(sys.executable).parent)
    assert subprocess.check_output([command, "--version"], text=True).startswith("debias ")


def test_help_imports_no_torch():
    result = python("-X", "importtime", "-m", "debias_cli", "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas"}
    assert "evaluate" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP for its settings")
@pytest.mark.parametrize(("given", "expected"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_idle_threads_spin_only_briefly_unless_the_user_chose_otherwise(given, expected):
    environment = os.environ | {"OMP_DISPLAY_ENV": "verbose"} | given
    said = python("-c", LIGHT_COLLECTION + TORCH_AFTER_MAIN, "--version", env=environment).stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", said)) == {str(expected)}


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="needs glibc's allocator")
def test_the_memory_of_one_batch_is_reused_for_the_next():
    first, second = map(int, python("-c", FAULTS_AFTER_MAIN, "--version").stdout.split()[-2:])
    assert second < first / 10


def test_no_stage_waits_for_the_slow_imports_of_another():
    code = "import sys, debias_cli.api; print(*sys.modules)"
    imported = python("-c", LIGHT_COLLECTION + code).stdout
    assert "torch" in imported.split()
    slow = {"sklearn", "matplotlib", "faiss", "scipy.stats", "scipy.optimize"}
    assert not set(imported.split()) & slow


def test_the_kmeans_process_imports_no_torch():
    code = "import sys, debias_cli.data.groups.kmeans; print('torch' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_exits_130_and_loses_nothing(finished):
    before = contents(finished)
    command = [
        sys.executable,
        "-m",
        "debias_cli",
        "prune",
        str(finished),
        "--steps",
        "100000",
        *BOTH,
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    ) as process:
        next(line for line in process.stderr if "probe/taskset is up to date" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert before.items() <= contents(finished).items()
    assert "probe/finetune is up to date" in ok("prune", finished, *BOTH, *QUICK).stderr


@pytest.mark.parametrize("reaction", ["raise RuntimeError from error", "pass"])
def test_ctrl_c_exits_130_though_a_library_catches_it(bed, tmp_path, reaction):
    (tmp_path / "net.py").write_text(
        "import signal, timm\n"
        "def build():\n"
        "    try:\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "    except KeyboardInterrupt as error:\n"
        f"        {reaction}\n"
        "    return timm.create_model('test_resnet', num_classes=2)\n"
    )
    model = (
        shutil.copy(bed.model / "model.safetensors", tmp_path),
        "--arch",
        f"{tmp_path / 'net.py'}:build",
    )
    said = ("--image-size", 32, "--mean", 0.5, "--std", 0.5, "--classes", "coat,shirt")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    try:
        result = debias("embed", *model, bed.table, "--out", tmp_path / "run", *said)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.exit_code == 130, result.output
    assert "Interrupted." in result.stderr
    assert "Error" not in result.stderr


def test_the_demo_repairs_its_model(tmp_path):
    printed = ok("demo", "--out", tmp_path).stdout
    found = evaluation(
        tmp_path / "run/model",
        tmp_path / "data.csv",
        "--group",
        "background",
        "--baseline",
        tmp_path / "biased-model",
    )
    assert found["worst_group_accuracy"] > found["baseline"]["worst_group_accuracy"] + 0.4
    assert found["sparsity"] >= 0.5
    # Both measure the background, and which of them leads depends on the processor.
    assert any(f"checkpoint relied on the {name}" in printed for name in ("hue", "colour cast"))
    for text in (printed, (tmp_path / "run/report.html").read_text()):
        assert "unseen examples with true groups" in text
        assert "Ship the repaired model." in text
    assert (
        f"The model is in {tmp_path / 'run/model'}, and its report in" in printed.splitlines()[-1]
    )


@pytest.mark.parametrize("example", ["own_model.py", "two_moons.py"])
def test_the_examples_run_and_raise_the_worst_group(tmp_path, example, capsys):
    with chdir(tmp_path):
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    printed = capsys.readouterr().out
    before, *_, after = map(float, re.findall(r"worst group ([\d.]+)%", printed))
    assert after > before + 30


@pytest.mark.parametrize("script", ["waterbirds.sh", "celeba.sh", "isic.sh"])
def test_the_commands_for_published_data_run_on_a_table_with_its_columns(bed, tmp_path, script):
    rows = [[*row, row[1], row[3], row[3]] for row in bed.rows]
    data = bed.variant(tmp_path / "data.csv", rows, [*COLUMNS, "Blond_Hair", "Male", "patch"])
    listing = 'debias() { printf "%q " "$@"; echo; }; source "$0" "$@"'
    command = ["bash", "-c", listing, EXAMPLES / script, bed.model, *data]
    repair, score = subprocess.check_output(command, text=True).splitlines()
    with chdir(tmp_path):
        ok(*shlex.split(repair), *QUICK)
        assert "worst group" in ok(*shlex.split(score)).stdout


def test_the_shell_completes_commands_and_options():
    def completed(*words):
        line = {"COMP_WORDS": " ".join(("debias", *words)), "COMP_CWORD": str(len(words))}
        asked = os.environ | line | {"_DEBIAS_COMPLETE": "complete_bash"}
        return python("-m", "debias_cli", env=asked).stdout.split()

    assert completed("fin") == ["finetune"]
    assert completed("run", "--spar") == ["--sparsity"]
