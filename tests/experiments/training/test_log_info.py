"""--log-info from the command to the figure: its keys, its notes, and the files that it fills."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import seedbed
from helpers import cli
from info_helpers import Counter, Scaled, Teller, by_hand
from seedbed.agents.settings.infos import KEYS, keys_in
from seedbed.agents.settings.kinds import spell
from seedbed.envs.builtin import NATIVE, ONLY_NATIVE
from seedbed.envs.check import info_keys_of
from seedbed.envs.registry import find_env
from seedbed.envs.streams import env_seeds
from seedbed.experiments.analysis.arms import Arm, Record
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.planning.plan import plan_job
from seedbed.experiments.readers.sources import read_sources

TINY = {"n_envs": 2, "n_steps": 8, "steps": 160, "minibatch_size": 16, "n_epochs": 1}
OPTIONS = TINY | {"seeds": 2, "workers": 1, "quiet": True, "fused": False}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items() if name != "quiet"]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("seedbed.experiments.training.jobs.draw_figures", lambda *_: None)


@pytest.mark.parametrize(
    ("given", "columns"),
    [
        ("a, b:sum+c/d:last", {"info_a": "mean", "info_b": "sum", "info_c/d": "last"}),
        (["a,b", "a+b:sum", "a,b"], {"info_a,b": "mean", "info_a+b": "sum"}),
        (r"a\,b+x:y:last", {"info_a,b": "mean", "info_x_y": "last"}),
        ({"a": "sum"}, {"info_a": "sum"}),
        ("a+a:sum", {"info_a_mean": "mean", "info_a_sum": "sum"}),
        ("none", {}),
    ],
)
def test_keys_are_read_as_people_write_them(given, columns):
    assert {key.column: key.rule for key in keys_in(KEYS.read("", given))} == columns


def test_any_key_survives_run_json_and_the_recorded_command():
    rng = np.random.default_rng(0)
    for _ in range(200):
        names = ["x" + "".join(rng.choice([*"ab+,:/.= \"'[]"], 4)) + str(k) for k in range(3)]
        value = KEYS.read("", [f"{name}:sum" for name in names])
        assert [key.name for key in keys_in(json.loads(json.dumps(value)))] == names
        assert KEYS.read("", spell(value)) == value


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Teller, {"log_info": "every:max"}, "KEY:mean, KEY:sum or KEY:last, not 'every:max'"),
        (Teller, {"log_info": ["a\nb"]}, "log_info must be"),
        (Teller, {"log_info": [f"k{k}" for k in range(101)]}, "up to 100 keys"),
        (Teller, {"log_info": ["a:b:sum", "a_b"]}, "info_a_b, which is taken"),
        (Teller, {"log_info": "=end, a.b"}, r"Write it as '=end\\, a.b'"),
        (Teller, {"sweep": {"log_info": ["every", "some"]}}, "cannot be swept"),
        ("CartPole-v1", {"log_info": "x"}, "cannot log x, since CartPole-v1 gives no info"),
        ("Hopper-v5", {"log_info": "x", "backend": "mujoco"}, "mujoco backend makes no info"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(env, options, message):
    with pytest.raises(seedbed.UsageError, match=message):
        seedbed.train("ppo", env, **OPTIONS | options)
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NATIVE if name not in ONLY_NATIVE])
def test_the_original_of_a_native_env_has_no_info_either(name):
    assert info_keys_of(find_env(name, backend="gymnasium")) == []


def test_from_the_command_to_the_files_and_the_verdict(capsys):
    odd = "info_=end, a.b"
    words = ("--log-info", "every:sum", r"=end\, a.b", "--log-info", "deep/0-d", "--out", "on")
    status, out, err = cli(capsys, "train", "ppo", "info_helpers:Teller", *FLAGS, *words)
    assert status == 0 and f"- {odd}" in out and "Note" not in err
    on = seedbed.load("on")
    off = seedbed.train("ppo", "info_helpers:Teller", out="off", **OPTIONS)
    columns = ["info_every", odd, "info_deep/0-d"]
    pd.testing.assert_frame_equal(
        on.metrics.drop(columns=[*columns, "seconds"]), off.metrics.drop(columns="seconds")
    )
    assert on.metrics[odd].tolist() == on.metrics["episode_length"].tolist()
    events = EventAccumulator("on/tensorboard/seed=1").Reload().Scalars(f"train/{odd}")
    assert [x.value for x in events] == pytest.approx(on.metrics.query("seed == 1")[odd].tolist())

    command = json.loads(Path("on/run.json").read_text())["command"]
    assert cli(capsys, *shlex.split(command)[1:], "--workers", 1, "--out", "again")[0] == 0
    assert Path("again/metrics.csv").read_bytes() == Path("on/metrics.csv").read_bytes()

    for folder, more in (("on", ()), ("off", ("--log-info", "every:sum"))):
        [arm] = json.loads(cli(capsys, "eval", folder, "--json", *more)[1])["arms"]
        assert [run["eval_info_every"] for run in arm["runs"]] == [
            run["eval_info_every"] for run in on.runs
        ]
    assert "- info_every" in cli(capsys, "eval", "on")[1]

    def table_of(metric):
        words = ("on", "again", "--labels", "a", "b", "--metric", metric, "--json")
        return cli(capsys, "compare", *words)

    assert table_of("eval_info_every")[0] == table_of(f"mean:{odd}")[0] == 0
    for metric, file in ((odd, "ours"), ("episode_length", "usual")):
        on.plot(f"{file}.svg", metric=metric)
    assert pd.read_csv("ours.csv")["mean"].equals(pd.read_csv("usual.csv")["mean"])

    seedbed.train("ppo", "info_helpers:Teller", out="mean", log_info="every", **OPTIONS)
    for metric in ("info_every", "eval_info_every"):
        with pytest.raises(seedbed.UsageError, match="it is the sum in on and the mean in mean"):
            seedbed.compare("on", "mean", labels=["a", "b"], metric=metric)


def test_only_a_logged_keys_column_is_weighed_by_its_episodes():
    table = pd.DataFrame({"step": [10, 95, 100], "info_x": [0, 1, 4], "episodes": [9, 3, 1]})

    def score(settings):
        return Metric("info_x").scores(Arm("", "", [Record("0", table)], "", settings=settings))

    assert score({"log_info": ["x:mean"], "n_envs": 2}) == [7 / 4]
    assert score({"n_envs": 2}) == score({"log_info": True, "n_envs": 2}) == [5 / 2]


@pytest.mark.parametrize(
    ("rule", "values", "said"),
    [
        ("sum", [0, 0], "info_x is 0 in every run"),
        ("sum", [0, 1], ""),
        ("mean", [np.nan, np.nan], "info_x is empty in every run"),
        ("mean", [0, np.nan], ""),
    ],
)
def test_a_metric_of_a_key_that_may_never_have_come_draws_a_warning(rule, values, said, capsys):
    tables = [pd.DataFrame({"step": [8], "info_x": [value]}) for value in values]
    settings = {"log_info": [f"x:{rule}"]}
    arms = [Arm("", "", [Record("0", table)], "", settings=settings) for table in tables]
    Metric("max:info_x").check_shared(arms)
    err = capsys.readouterr().err
    assert said in err and bool(said) == bool(err)


class Slow(Teller):
    """Only a run that is longer than the probe meets its keys."""

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"speed": 1} | ({"prize": 2.0} if len(self.told) > 90 else {})


@pytest.mark.slow
def test_a_key_that_never_came_is_not_offered_in_place_of_another(capsys):
    options = {"seeds": 1, "steps": 1, "n_eval_episodes": 2, "fused": False, "workers": 1}
    seedbed.train("ppo", "seedbed/PickPlace-v0", log_info="success_pose+success_move", **options)
    offers = re.findall("It held numbers under: (.*)", capsys.readouterr().err)
    assert len(offers) == 2 and not re.search("pose|move", "".join(offers))


def test_a_late_key_is_logged_and_one_that_never_comes_is_said_with_those_that_did(capsys):
    options = OPTIONS | {"n_envs": 1, "n_steps": 200, "steps": 400}
    result = seedbed.train("ppo", Slow, log_info="prize+sped", **options)
    late, misspelt, at_the_end = json.loads((result.path / "run.json").read_text())["notes"]
    assert "no number under 'prize'" in late and "Did you mean speed?" in misspelt
    assert "'sped', so their info_sped is empty. It held numbers under: prize, speed." in at_the_end
    assert capsys.readouterr().err.count(at_the_end) == 1
    assert result.metrics["info_prize"].fillna(-1).tolist() == [-1, 2] * 2
    assert result.metrics["info_sped"].isna().all() and result.runs[0]["eval_info_sped"] is None


@pytest.mark.parametrize("policy", ["eval", "best"])
def test_a_key_that_comes_after_the_evaluations_limit_gives_no_verdict_and_the_cause(
    policy, capsys
):
    options = OPTIONS | {"log_info": "prize", "eval_max_steps": 3, "steps": 16}
    options |= {"n_evals": 1, "keep_best": True}
    seedbed.train("ppo", Slow, out="a", **options)
    seedbed.train("ppo", Slow, out="b", learning_rate=0.01, **options)
    status, out, err = cli(capsys, "compare", "a", "b", "--metric", f"{policy}_info_prize")
    assert status == 0, err
    assert "no episode of their evaluation gave the key" in " ".join(out.split())


def test_resuming_in_the_middle_of_episodes_gives_the_same_rows():
    options = OPTIONS | {"n_envs": 4, "n_steps": 7, "lr_schedule": "constant"}
    options |= {"log_info": "age+age:sum+age:last"}
    seedbed.train("ppo", Counter, out="whole", **options | {"steps": 112})
    seedbed.train("ppo", Counter, out="parts", **options | {"steps": 28})
    seedbed.resume("parts", steps=112, env=Counter, workers=1, quiet=True)
    assert Path("parts/metrics.csv").read_bytes() == Path("whole/metrics.csv").read_bytes()


@pytest.mark.slow
def test_episodes_that_restart_on_resuming_start_their_figures_afresh():
    seedbed.train("ppo", Scaled, out="run", log_info="x:sum", **OPTIONS | {"n_envs": 8})
    rows = seedbed.resume("run", steps=320, env=Scaled, workers=1, quiet=True).metrics
    assert rows["info_x"].equals(rows["episode_length"]) and rows["step"].max() == 320


@pytest.mark.slow
def test_each_env_of_a_sweep_and_each_test_env_gives_its_own_numbers():
    options = OPTIONS | {"log_info": "x:sum+x:last", "n_evals": 2, "keep_best": True}
    env = "info_helpers:Scaled"
    seedbed.train("ppo", env, out="swept", sweep={"scale": [2, 3]}, **options)
    swept = seedbed.resume("swept", steps=320, workers=1, quiet=True)
    for file, prefix, length in (("metrics", "", "episode"), ("evaluations", "test_", "test")):
        rows = pd.read_csv(f"swept/{file}.csv")
        scale = rows["run"] // 2 + 2
        assert rows["step"].max() == 320 and rows[f"{prefix}info_x_last"].equals(scale)
        assert np.allclose(rows[f"{prefix}info_x_sum"], scale * rows[f"{length}_length"])
    assert [run["best_info_x_last"] for run in swept.runs] == [2, 2, 3, 3]

    held_out = seedbed.train("ppo", env, out="held", test_env_kwargs={"scale": 5}, **options)
    seedbed.evaluate(held_out, env_kwargs={"scale": 7}, log_info="x", out="seven", quiet=True)
    for folder, metric, score in (
        ("held", "info_x_last", 1),
        ("held", "eval_info_x_last", 1),
        ("held", "test_info_x_last", 5),
        ("held", "best_info_x_last", 5),
        ("seven", "eval_info_x", 7),
    ):
        [arm] = read_sources([folder])
        assert Metric(metric).scores(arm).tolist() == [score] * 2
    events = EventAccumulator("held/tensorboard/seed=0").Reload().Scalars("eval/info_x_last")
    assert [event.value for event in events] == [5, 5]


def test_each_env_of_a_sweep_is_tried():
    with pytest.raises(seedbed.UsageError, match="must be one number, but it is 'high'"):
        seedbed.train("ppo", Scaled, log_info="x", sweep={"scale": [1, "high"]}, **OPTIONS)


@pytest.mark.slow
def test_a_claim_may_be_judged_by_a_logged_key(capsys):
    lines = [f"{name} = {value}" for name, value in TINY.items()]
    lines += ['statement = "s"', 'source = "s"', 'differences = "d"', "seeds = 10", "fused = false"]
    lines += ['envs = ["info_helpers:Teller"]', 'log_info = "every:sum"', "[arms]"]
    lines += ['one = { algorithm = "ppo" }', 'other = { algorithm = "ppo", first_seed = 10 }']
    lines += ["[[checks]]", 'says = "s"', 'a = "one"', 'b = "other"', "margin = 1"]
    Path("claim.toml").write_text("\n".join([*lines, 'metric = "eval_info_evry"']))
    words = ("claim", "run", "claim.toml", "--workers", 1, "--out", "verdict")
    status, _, err = cli(capsys, *words)
    assert status == 2 and "Did you mean 'eval_info_every'" in err and not Path("runs").exists()
    Path("claim.toml").write_text("\n".join([*lines, 'metric = "eval_info_every"']))
    assert cli(capsys, *words)[0] == 0
    [row] = json.loads(Path("verdict/claims/claim/verdict.json").read_text())["checks"][0]["rows"]
    for side, arm in (("a", "one"), ("b", "other")):
        runs = seedbed.load(next(Path("runs").rglob(arm))).runs
        assert row[side]["mean"] == pytest.approx(np.mean([x["eval_info_every"] for x in runs]))


@pytest.mark.slow
def test_a_batched_mujoco_task_gives_way_to_the_original_with_its_numbers(capsys):
    arguments = {"max_episode_steps": 12}
    keys = "x_velocity+reward_ctrl:sum+x_position:last"
    options = OPTIONS | {"seeds": 1, "steps": 32, "n_eval_episodes": 2, "env_kwargs": arguments}
    result = seedbed.train("ppo", "HalfCheetah-v5", log_info=keys, **options)
    assert "runs on the gymnasium backend" in capsys.readouterr().err

    policy = result.policy()
    episodes = []
    for seed in env_seeds([0], 2, "evaluation"):
        with closing(gymnasium.make("HalfCheetah-v5", **arguments)) as env:
            obs, _ = env.reset(seed=seed)
            episodes.append([])
            for _ in range(12):
                obs, *_, info = env.step(policy.predict(obs, deterministic=True)[0])
                episodes[-1].append(info)
    for key in keys_in(KEYS.read("", keys)):
        expected = by_hand(episodes, key.name, key.rule)
        assert result.runs[0][f"eval_{key.column}"] == pytest.approx(expected, rel=1e-4)
    longer = cli(capsys, "eval", result.path, "--env-kwargs", "max_episode_steps=13", "--json")
    assert json.loads(longer[1])["arms"][0]["runs"][0]["eval_info_x_velocity"] is not None


@pytest.mark.slow
def test_a_study_goes_on_where_an_env_lacks_the_key(capsys):
    lines = [f"{name} = {value}" for name, value in TINY.items()]
    lines += ['algorithms = ["ppo"]', "seeds = 2", "fused = false", 'log_info = ["every:last"]']
    lines += ['envs = ["info_helpers:Teller", "FrozenLake-v1", "CartPole-v1"]']
    Path("study.toml").write_text("\n".join(lines))
    status, _, err = cli(capsys, "run", "study.toml", "--workers", 1, "--out", "study")
    assert status == 0, err
    assert "FrozenLake-v1 held no number under 'every'. It held numbers under: prob." in err
    assert "CartPole-v1 gives no info, so log_info logs nothing on it." in err
    teller, lake, pole = (
        seedbed.load(next(Path("study").glob(f"{name}*/ppo"))).metrics
        for name in ("info", "Frozen", "Cart")
    )
    assert teller["info_every"].notna().all() and lake["info_every"].isna().all()
    assert "info_every" not in pole
    assert cli(capsys, "run", "study.toml", "--workers", 1, "--out", "study")[0] == 0


@pytest.mark.slow
def test_a_study_and_its_test_envs_log_a_mujoco_tasks_info():
    study = TINY | {"algorithms": ["ppo"], "envs": ["Hopper-v5"], "seeds": 1, "fused": False}
    study |= {"log_info": "x_velocity", "n_evals": 1, "n_eval_episodes": 2}
    study |= {"test_env_kwargs": {"max_episode_steps": 5}}
    seedbed.run_study(study, out="study", workers=1, quiet=True)
    [arm] = read_sources(["study"])
    for metric in ("eval_info_x_velocity", "test_info_x_velocity"):
        assert np.isfinite(Metric(metric).scores(arm)).all()


def test_an_algorithms_own_setting_of_that_name_stays_its_own(capsys):
    Path("own.py").write_text(
        "import dataclasses, seedbed\n"
        "OWN = dataclasses.replace(seedbed.PPO, name='own', settings={'log_info': False})\n"
    )
    words = ("train", "own.py:OWN", "CartPole-v1", *FLAGS, "--log-info", "--out", "run")
    assert cli(capsys, *words)[0] == cli(capsys, "eval", "run")[0] == 0
    assert json.loads(Path("run/run.json").read_text())["settings"]["log_info"] is True
    status, _, err = cli(capsys, "eval", "run", "--log-info", "x")
    assert status == 2 and "a setting of its own" in err


def test_a_search_may_be_ranked_by_a_logged_key():
    job = plan_job("ppo", Teller, seeds=[0], settings={"log_info": "every"})
    Metric("eval_info_every").check_logged([job])
    with pytest.raises(seedbed.UsageError, match="eval_info_some"):
        Metric("eval_info_some").check_logged([job])


@pytest.mark.parametrize(
    ("env", "keys"),
    [
        ("info_helpers:Teller", r"=end\, a.b, deep/0-d, every, flag, some"),
        ("info_helpers:Counter", "age"),
        ("Hopper-v5", "reward_ctrl, reward_forward, reward_survive, x_position, x_velocity"),
        ("CartPole-v1", "none"),
    ],
)
def test_check_lists_the_keys_that_hold_numbers(env, keys, capsys):
    assert f"for --log-info: {keys}" in cli(capsys, "check", env, "--steps", 60)[1]
