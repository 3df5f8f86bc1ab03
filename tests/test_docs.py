"""The docs are true to the code: they name all that is public, their links lead somewhere and their examples run."""

import inspect
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import splattrain
from splattrain import Config
from splattrain.scene.synthetic import write_demo_scene
from tests.support.runs import succeed

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]
LONG_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w-])")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def test_the_public_api_is_documented():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in splattrain.__all__ if f"`{name}" not in page] == []
    assert all(
        inspect.getmodule(getattr(splattrain, name)).__name__.startswith("splattrain") for name in splattrain.__all__
    )


def test_every_command_and_flag_is_documented():
    manual = "\n".join(page.read_text("utf-8") for page in MANUAL)
    documented = {"--help", *LONG_FLAG.findall(manual)}
    overview = succeed("--help")
    commands = re.findall(r"^  (\w+)  ", overview.partition("Commands:")[2], re.MULTILINE)
    assert {"demo", "train", "doctor"} <= set(commands)
    assert [command for command in commands if not re.search(rf"splattrain {command}\b", manual)] == []

    helps = {command: succeed(command, "--help") for command in commands}
    helps["splattrain"] = overview
    missing = {f"{command} {flag}" for command in helps for flag in set(LONG_FLAG.findall(helps[command])) - documented}
    assert sorted(missing) == []


def anchors_of(page):
    """As GitHub makes them from the headings. A repeated one gets -1, -2 and so on."""
    anchors = set()
    seen = Counter()
    for heading in re.findall(r"^#+ +(.+)", CODE_BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists():
        return False
    return not anchor or target.suffix != ".md" or anchor in anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", CODE_BLOCK.sub("", page.read_text("utf-8")))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def median_flatness(gaussians):
    _, middle, shortest = np.sort(np.exp(gaussians.log_scales))[:, ::-1].T
    return np.median(middle / shortest)


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    write_demo_scene(tmp_path / "demo/scene", 10, 48, 36)
    examples = [
        code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    assert len(examples) >= 3
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(examples), names)
    assert "dB" in capsys.readouterr().out
    assert (tmp_path / "view.png").exists()

    flattened = splattrain.train(names["scene"], loss=names["surfaces"])  # the loss of the guide for papers
    assert median_flatness(flattened.gaussians) > 2 * median_flatness(names["result"].gaussians)


def test_the_toml_examples_load(tmp_path):
    examples = [text for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    assert examples
    for text in examples:
        (tmp_path / "a.toml").write_text(text)
        assert Config.load(tmp_path / "a.toml") != Config()
