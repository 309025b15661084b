import base64
import csv
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers import cli, write_scores
from seedbed.experiments.figures.learning_curves import draw_curves
from seedbed.experiments.figures.tables import Bold, Table
from seedbed.experiments.readers.sources import read_sources

NASTY = r'=<script>alert("$\frac{a_b}%|&")</script>'


def write_curves(rows, header="seed,step,return"):
    with Path("data.csv").open("w") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return "data.csv"


def plotted(capsys, *words):
    status, _, err = cli(capsys, "plot", *words, "--out", "fig.png")
    assert status == 0, err
    return pd.read_csv("fig.csv")


def texts(figure):
    return [text.get_text() for text in figure.findobj(lambda part: hasattr(part, "get_text"))]


def test_runs_are_aligned_by_step_and_never_extrapolated(capsys):
    write_curves([(0, 0, 0), (0, 100, 10), (1, 0, 0), (1, 50, 10), (1, 100, 20), (1, 110, 22)])
    numbers = plotted(capsys, "data.csv").set_index("step")
    assert numbers["mean"].to_dict() == {0: 0, 50: 7.5, 100: 15, 110: 22}
    assert numbers["n"].tolist() == [2, 2, 2, 1] and np.isnan(numbers.ci95_low[110])
    assert numbers.ci95_high[100] == pytest.approx(stats.t.interval(0.95, 1, 15, 5)[1])


def test_a_single_run_is_drawn_without_a_band_and_says_so():
    figure = draw_curves(read_sources([write_curves([(0, 1, 1), (0, 2, 3)])])).figure
    assert "data (n = 1)" in texts(figure) and "no interval" in " ".join(texts(figure))
    assert not any(band.get_paths() for band in figure.axes[0].collections)


def test_each_env_has_its_own_panel_and_an_arm_keeps_its_colour():
    cells = [("b", "Pendulum-v1"), ("a", "Pendulum-v1"), ("a", "MyPendulum-v1")]
    rows = [(*cell, seed, step, seed) for cell in cells for seed in (0, 1) for step in (1, 2)]
    figure = draw_curves(read_sources([write_curves(rows, "arm,env,seed,step,return")])).figure
    first, second = figure.axes
    assert (first.get_title(), second.get_title()) == ("Pendulum-v1", "MyPendulum-v1")
    assert first.lines[0].get_color() != first.lines[-1].get_color() == second.lines[0].get_color()
    assert "a (n = 2)" in texts(figure) and "95% t interval" in " ".join(texts(figure))


def test_any_metric_can_be_smoothed_and_drawn_against_time(capsys):
    write_curves([(k, 60 * k, 10**k) for k in (1, 2, 3)], "step,seconds,my_loss")
    numbers = plotted(capsys, "data.csv", "--metric", "log:my_loss", "--x", "time", "--smooth", 2)
    assert numbers.seconds.tolist() == [60, 120, 180] and numbers["mean"].tolist() == [1, 1.5, 2.5]
    assert "Did you mean 'my_loss'" in cli(capsys, "plot", "data.csv", "--metric", "myloss")[2]


def test_a_dense_curve_is_averaged_not_sampled(capsys):
    write_curves([(0, step, step % 2) for step in range(40_000)])
    numbers = plotted(capsys, "data.csv")
    assert len(numbers) == 400 and (numbers["mean"] - 0.5).abs().max() < 0.02


@pytest.mark.parametrize(
    ("name", "start"), [("f.png", b"\x89PNG"), ("f.pdf", b"%PDF"), ("deep/f.SVG", b"<?xml")]
)
def test_each_format_is_written_and_repeats_byte_for_byte(name, start, capsys):
    write_curves([(NASTY, 1, 1), (NASTY, 2, 3)], "arm,step,return")
    contents = []
    for _ in range(2):
        assert cli(capsys, "plot", "data.csv", "--out", name)[0] == 0
        contents.append(Path(name).read_bytes())
    assert contents[0].startswith(start) and contents[0] == contents[1]


@pytest.mark.parametrize(
    "words", ["--out data.png", "--out fig.jpg", "--table data.csv", "--table paper.tex", "--out ."]
)
def test_a_figure_never_overwrites_data_or_a_paper(words, capsys):
    content = Path(write_curves([(0, 1, 1)])).read_text()
    Path("paper.tex").write_text("\\begin{table}\\centering\narticle")
    Path("index.html").write_text("<!doctype html>\nmine")
    assert cli(capsys, "report", "data.csv", "--out", "index.html")[0] == 2
    assert cli(capsys, "plot", "data.csv", *words.split())[0] == 2
    assert Path("data.csv").read_text() == content and "article" in Path("paper.tex").read_text()


def test_intervals_profiles_and_tables_show_the_right_numbers(capsys):
    write_scores("s.csv", a={"E": [1, 2, 3], "F": [10, 10, 30, 30]}, b={"E": [0, 1], "F": [0, 5]})
    anchors = ["--anchors", "E=0:4", "--anchors", "F=0:40"]
    numbers = plotted(capsys, "s.csv", "--kind", "intervals", "--table", "t.md", *anchors)
    assert numbers.iloc[0][["estimate", "ci95_high", "n"]].tolist() == pytest.approx(
        [2, 4.484, 3], abs=1e-3
    )
    assert numbers.query("env == 'All envs'").estimate.iloc[0] == pytest.approx(0.5)
    assert "| E | **2.0 [-0.5, 4.5], n = 3** | 0 [-6, 7], n = 2 |" in Path("t.md").read_text()

    profile = plotted(capsys, "s.csv", "--kind", "profile", *anchors).query("arm == 'a'")
    shares = np.interp([0, 0.4, 0.6, 0.77], profile.threshold, profile.share)
    assert shares == pytest.approx([1, (2 / 3 + 1 / 2) / 2, (1 / 3 + 1 / 2) / 2, 0])
    assert "--anchors" in cli(capsys, "plot", "s.csv", "--kind", "profile")[2]


def test_a_users_text_stays_text_in_every_table():
    table = Table(("a_b", "[x](y)"), [(NASTY, Bold("50%")), ("-1+cmd\x1b[0m\nmore", -1.5)], "#1")
    assert list(csv.reader(table.csv().splitlines(True)))[1:] == [
        ["'" + NASTY, "50%"],
        ["'-1+cmd\x1b[0m\nmore", "-1.5"],
    ]
    assert table.markdown().splitlines()[::2][:2] == [
        r"| a_b | [x\](y) |",
        r'| =\<script\>alert("\$\\frac{a_b}%\|\&")\</script\> | **50%** |',
    ]
    latex = table.latex()
    assert r'"\$\textbackslash{}frac\{a\_b\}\%\textbar{}\&"' in latex and r"\textbf{50\%}" in latex
    assert r"\caption{\#1}" in latex and "\x1b" not in table.text()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_text_as_text(capsys):
    rng = np.random.default_rng(0)
    rows = [
        (arm, env, seed, step, gain * step + rng.normal())
        for arm, gain in ((NASTY, 2), ("base", 1))
        for env in ("CartPole-v1", "Acrobot-v1")
        for seed in range(10)
        for step in (10, 20)
    ]
    write_curves(rows, "arm,env,seed,step,return")
    assert cli(capsys, "report", "data.csv", "--title", NASTY)[0] == 0
    page = Page(Path("report.html").read_text())
    assert "script" not in page.tags and f"{NASTY} beats base: supported" in page.text
    assert "seedbed report data.csv" in page.text
    assert len(page.links) == 6 and all(link.startswith("data:") for link in page.links)
    for link in page.links[::2]:
        svg = ElementTree.fromstring(base64.b64decode(link.partition(",")[2]))
        assert not any(element.tag.endswith("script") for element in svg.iter())
