"""Stored verdicts as pages: one for each, results/README.md, and four in the project's README.

To write them all again with no training, run this in the project's folder:

    python -m seedbed.experiments.claims.pages
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seedbed.experiments.analysis.verdicts import SUPPORTED
from seedbed.experiments.claims.claim_page import (
    MARK,
    ORDER_OF_SUPERSEDED,
    claim_page,
    headline,
    labels_on,
    seeds_in,
    superseded_rows,
)
from seedbed.experiments.claims.verdict import NOT_TESTED, Verdict, read_verdict
from seedbed.experiments.claims.withdrawn import with_withdrawal
from seedbed.experiments.figures.tables import Link, Table
from seedbed.experiments.storage.files import to_json, write_atomically

_TABLES_START = "<!-- `seedbed claim` writes these tables from results/claims. -->\n"
_TABLES_END = "<!-- The end of the tables. -->\n"
# The README shows one claim for each common verdict, so that its choice does not flatter.
IN_THE_README = ("ppo-clipping", "ppo-beats-a2c", "mappo-practices", "discovered-po-return")
_INTRODUCTION = """\
Each claim's arms, budget, metric, margin and seeds were fixed before it ran. A verdict speaks for
the envs and the budget used here, and each claim's page says how those differ from the paper's.

| Verdict | Meaning |
|---|---|
| supported | Every deciding check holds |
| contradicted at this scale | One fails and none holds. It never means that a paper is wrong |
| mixed | Some deciding checks hold and others fail |
| no meaningful difference | The arms differ by less than the margin |
| inconclusive | The intervals are too wide to tell |
| not tested | A premise or a control failed, so the runs are evidence neither way |
"""
_LEGEND = (
    "Basis: the statement is the paper's, an analogue of it in another setting, or ours. Fidelity: "
    "what the method was checked against. Only a paper's own statement, on a method that is no "
    "reconstruction, says anything of that paper."
)
_WITHDRAWN = """\
These verdicts are withdrawn, because their experiments could not decide the claim. They are
evidence neither for a paper nor against it. Each claim still runs, and shows its measurements.
"""
_SUPERSEDED = """\
Earlier declarations of these claims, with the verdicts that they got. Each claim's verdict.json
has them in full.
"""
_BENCHMARKS = {
    "ranking.md": "The leaderboard: tuned algorithms on tasks with headroom",
    "team-ranking.md": "The leaderboard of teams: PPO and value decomposition on SMAX and foraging",
    "device.md": "Speed on a GPU, beside its machine's CPU",
    "leaderboard.md": "The stored baselines: PPO and its variants on classic control",
    "leaderboard-tuning.md": "The search behind their learning rates",
    "verdicts.md": "How often a verdict is false, and the power of a plan",
    "speed.md": "Speed and memory on CartPole",
    "baseline-speed.md": "Speed of DQN, PQN, SAC, TD3, TRPO and contrastive RL",
    "mujoco-speed.md": "Speed on HalfCheetah",
    "network-speed.md": "Speed with a user's network, a GRU and a CNN",
    "gymnasium-speed.md": "Speed on an env that steps in Python",
    "startup.md": "A tiny job from start to exit",
    "launches.md": "The kernels that a GPU launches",
    "team-speed.md": "Speed of teams on simple_spread, beside BenchMARL",
    "smax-speed.md": "Speed of SMAX and of IPPO on it, beside JaxMARL",
    "qmix-speed.md": "Speed of QMIX beside BenchMARL, and its memory",
    "estimator-speed.md": "Speed of cppo and ppo-lagrangian",
    "family-speed.md": "Speed of flow and diffusion policies, cloning and critic-free updates",
    "parts-speed.md": "Speed with a user's parts, and when the fast path steps aside",
    "scale.md": "Time and memory up to a million envs, and 1,024 seeds",
    "million.md": "Throughput with a million envs",
    "learning.md": "Learning on classic control",
    "baselines.md": "Learning with DQN, PQN, TRPO, SAC and TD3, with their defaults",
    "sac-mujoco.md": "SAC on HalfCheetah, beside a published curve",
    "mujoco.md": "Learning on MuJoCo, beside CleanRL",
    "zoo.md": "Learning with RL Zoo's settings, beside its own scores",
    "features.md": "Learning with memory, masks and images",
    "teams.md": "Learning in teams and by self-play",
    "team-tasks.md": "MAPPO on SMAX and foraging, with its defaults",
    "goals.md": "cppo on Gymnasium-Robotics' PointMaze, and on a continuous team",
    "goals-tuning.md": "The search behind the goal tasks' presets",
}


def stored_verdicts(results: Path) -> list[Verdict]:
    files = sorted(results.glob("claims/*/verdict.json"))
    return [with_withdrawal(read_verdict(file)) for file in files]


def store_withdrawal(file: Path) -> Verdict:
    """Say in a verdict.json itself if it is withdrawn, for programs that read it."""
    stored = read_verdict(file)
    result = with_withdrawal(stored)
    if result != stored:
        write_atomically(file, to_json(result))
    return result


def overview(verdicts: Sequence[Verdict]) -> Table:
    """One row for each verdict that is not withdrawn."""
    rows = []
    for result in verdicts:
        if "withdrawn" not in result:
            origin = (result.get("basis") or "unstated", result.get("fidelity") or "unstated")
            labels = ", ".join(dict.fromkeys(label["label"] for label in labels_on(result)))
            verdict = headline(result) + _on_how_many(result)
            link = _link(result)
            rows.append((link, result["statement"], *origin, verdict, labels, seeds_in(result)))
    header = ("Claim", "Statement", "Basis", "Fidelity", "Verdict", "Cautions", "Seeds")
    return Table(header, rows, _LEGEND)


def _on_how_many(result: Verdict) -> str:
    words = list(result.get("envs", {}).values())
    if len(words) < 2 or result["verdict"] == NOT_TESTED:
        return ""
    untested = f", {words.count(NOT_TESTED)} not tested" if NOT_TESTED in words else ""
    return f" (holds on {words.count(SUPPORTED)} of {len(words)} envs{untested})"


def _link(result: Verdict, folder: str = "") -> Link:
    return Link(result["name"], f"{folder}claims/{result['name']}/README.md")


def tables(verdicts: Sequence[Verdict]) -> str:
    """The verdicts that stand, and why the others do not."""
    standing = overview(verdicts)
    parts = [standing.markdown()] if standing.rows else []
    withdrawn = [result for result in verdicts if "withdrawn" in result]
    rows = [(result["name"], result["withdrawn"]["reason"]) for result in withdrawn]
    if rows:
        parts += ["### Withdrawn\n", _WITHDRAWN, Table(("Claim", "Why"), rows).markdown()]
    return "\n".join(parts)


def results_page(results: Path) -> str:
    verdicts = stored_verdicts(results)
    parts = [f"{MARK}\n# Results\n", _INTRODUCTION, tables(verdicts)]
    rows = [(_link(result), *row) for result in verdicts for row in superseded_rows(result)]
    if rows:
        header = ("Claim", "Statement", "Its verdict", "Why it was replaced")
        table = Table(header, rows, ORDER_OF_SUPERSEDED)
        parts += ["### Superseded\n", _SUPERSEDED, table.markdown()]
    links = [
        f"- [{title}]({name})\n" for name, title in _BENCHMARKS.items() if (results / name).exists()
    ]
    if links:
        parts.append("### Benchmarks\n\n" + "".join(links))
    return "\n".join(filter(None, parts))


def write_pages(results: Path) -> list[Path]:
    """Returns the READMEs that are somebody's own, and were left alone."""
    pages = {results / "README.md": results_page(results)}
    for file in results.glob("claims/*/verdict.json"):
        pages[file.with_name("README.md")] = claim_page(with_withdrawal(read_verdict(file)))
    others = [x for x in pages if x.exists() and not x.read_bytes().startswith(MARK.encode())]
    for page, text in pages.items():
        if page not in others:
            write_atomically(page, text)
    write_readme_tables(results)
    return others


def selection(verdicts: Sequence[Verdict]) -> str:
    """The README's few verdicts, and a count of all that stand."""
    by_name = {result["name"]: result for result in verdicts}
    shown = [by_name[name] for name in IN_THE_README if name in by_name]
    rows = [(_link(x, "results/"), x["statement"], headline(x) + _on_how_many(x)) for x in shown]
    counts = Counter(headline(result) for result in verdicts if "withdrawn" not in result)
    tally = "; ".join(f"{count} {word}" for word, count in counts.most_common())
    table = Table(("Claim", "Statement", "Verdict"), rows).markdown()
    return f"{table}\n[All {counts.total()} verdicts](results/README.md): {tally}.\n"


def with_tables(readme: str, results: Path) -> str:
    """The README with today's verdicts between its two marks. Without them it is unchanged."""
    before, _, rest = readme.partition(_TABLES_START)
    _, end, after = rest.partition(_TABLES_END)
    if not end:
        return readme
    return f"{before}{_TABLES_START}\n{selection(stored_verdicts(results))}\n{end}{after}"


def write_readme_tables(results: Path) -> None:
    """Keep the README beside the folder `results` up to date, if it has the marks."""
    readme = results.parent / "README.md"
    if results.name == "results" and readme.is_file():
        text = readme.read_bytes().decode(errors="surrogateescape")
        updated = with_tables(text, results)
        if updated != text:
            write_atomically(readme, updated.encode(errors="surrogateescape"))


def write_all(results: Path) -> None:
    if not results.is_dir():
        raise SystemExit(f"There is no folder {results} here. Run this in the project's folder.")
    for file in results.glob("claims/*/verdict.json"):
        store_withdrawal(file)
    write_pages(results)


if __name__ == "__main__":
    write_all(Path("results"))
