"""Follows the manual's pages from top to bottom, in an empty folder.

A block whose first line is `# NAME.EXT` is a file. Other `sh` and `python` blocks are run,
except those of the bundled studies, which take minutes.
"""

import re
import shlex
from pathlib import Path

import pytest

from pdes.study.sweep.point import check_point
from pdes.study.sweep.study_file import read_study
from pdes.study.table import read_table

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
PAGES = ["tutorial", "design", "sweeps", "results", "routing-study"]
# The other study is a design search, which has tests of its own.
SWEEPS = sorted(path for path in ROOT.glob("studies/*.yaml") if path.stem != "procurement")


def commands(block):
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
    assert {line[0] for line in lines} == {"pdes"}
    return [line[1:] for line in lines]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_s_commands_run_and_give_its_figures(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    for language, block in BLOCK.findall(page):
        if file_name := FILE_NAME.match(block):
            Path(file_name[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, {})
        elif language == "sh" and "studies/" not in block:
            for words in commands(block):
                status, out, err = cli(*words)
                assert status == 0 and out, f"{words}: {err}"
    for figure in re.findall(r"\(figures/(.*?)\)", page):
        assert Path(figure).exists() or f"-o docs/figures/{figure}" in page


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_a_bundled_study_still_loads_and_its_table_is_complete(path):
    points, kept = read_study(path).points(), read_table(path.with_suffix(".csv"))
    assert check_point(points[0]).ranks == kept.ranks[0]
    assert kept.runtime_s.notna().sum() == len(points)


@pytest.mark.parametrize("name", ["studies", "design"])
def test_the_studies_figures_can_be_redrawn(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = Path(f"docs/{name}.md").read_text(encoding="utf-8")
    blocks = [block for _, block in BLOCK.findall(page) if "studies/" in block]
    plots = [words for block in blocks for words in commands(block) if words[0] == "plot"]
    assert plots
    for *words, figure in plots:
        assert Path(figure).exists()
        assert cli(*words, tmp_path / "figure.svg").status == 0
