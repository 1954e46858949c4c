import inspect
import re
import shutil
from functools import reduce
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer
from simulated_strain import CHIRP_PARAMETERS, write_simulated_strain
from typer.testing import CliRunner

import torchhyp as th
from torchhyp.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
STRAIN_FILE_NAME = "H-H1_LOSC_4_V2-1126259446-32.hdf5"
API_TEXT = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
API_ENTRIES = re.findall(r"`th\.([\w.]*\w)(\(.*?\))?`", API_TEXT)


def extract_code_blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def run_examples(page):
    """Run the page's Python blocks as one script, and return its global variables."""
    namespace = {"__name__": "example"}
    exec(compile(extract_code_blocks(page, "python"), str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def run_tutorial():
    """Run its commands and examples, and check that they write every figure that it shows."""
    for command in re.findall(r"(?m)^torchhyp (.*)", extract_code_blocks(TUTORIAL, "sh")):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    namespace = run_examples(TUTORIAL)
    plt.close("all")
    figure_names = re.findall(r"\(figures/(.*)\)", TUTORIAL.read_text(encoding="utf-8"))
    assert {path.name for path in Path().glob("*.png")} == set(figure_names)
    assert namespace["posterior"].converged
    peak_time = namespace["times"][namespace["whitened"].abs().argmax()]
    assert [peak_time, namespace["event_time"]] == pytest.approx([16.42, 16.42], abs=0.02)
    return namespace


def test_tutorial_recovers_simulated_chirp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_simulated_strain(STRAIN_FILE_NAME)
    namespace = run_tutorial()
    for name, expected in CHIRP_PARAMETERS.items():
        draws = namespace["posterior"][name]
        assert abs(draws.median() - expected) < 4 * draws.std(), name
    assert namespace["residual_report"].transients.empty


def test_tutorial_quotes_results_of_real_strain(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(real_data / "gwosc" / STRAIN_FILE_NAME, STRAIN_FILE_NAME)
    namespace, text = run_tutorial(), TUTORIAL.read_text(encoding="utf-8")
    intervals = re.findall(r"(?m)^\| `(\w+)` \| ([\d.]+)–([\d.]+)", text)
    assert len(intervals) == 3
    for name, low, high in intervals:
        actual = namespace["posterior"].quantile(name, [0.05, 0.95]).tolist()
        low, high = float(low), float(high)
        assert actual == pytest.approx([low, high], abs=0.2 * (high - low)), name
    assert namespace["estimate"].evaluate_psd(100).sqrt() / 8.6e-24 == pytest.approx(1, abs=0.03)
    assert namespace["residual_report"].transients.empty


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_api_page_lists_every_public_name():
    public = {*th.__all__, *(f"lisa.{name}" for name in th.lisa.__all__)} - {"lisa"}
    assert public <= {name for name, _ in API_ENTRIES}


@pytest.mark.parametrize(("name", "signature"), API_ENTRIES, ids=[name for name, _ in API_ENTRIES])
def test_api_page_signatures_match_source(name, signature):
    """An ellipsis omits arguments that have defaults."""
    target = reduce(getattr, name.split("."), th)
    if not signature:
        assert not callable(target) or issubclass(target, Exception), "the signature is missing"
        return
    expected = [
        parameter
        for parameter in inspect.signature(target).parameters.values()
        if parameter.name != "self"
    ]
    arguments = signature.replace(", ...", "")[1:-1]
    documented = inspect.signature(eval(f"lambda {arguments}: 0", dict(vars(th.lisa)))).parameters
    if "..." in signature:
        expected = [
            parameter
            for parameter in expected
            if parameter.name in documented or parameter.default is parameter.empty
        ]
    assert list(documented.values()) == [
        parameter.replace(annotation=parameter.empty) for parameter in expected
    ]


def test_api_page_lists_every_command_and_option():
    command_rows = dict(re.findall(r"(?m)^\| `torchhyp (\w+)(.*)", API_TEXT))
    commands = typer.main.get_command(app).commands
    assert command_rows.keys() == commands.keys()
    for name, command in commands.items():
        expected = {
            flag
            for parameter in command.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        documented = set(re.findall(r"--[\w-]+", command_rows[name]))
        assert documented == {flag for flag in expected if flag.startswith("--")}, name
