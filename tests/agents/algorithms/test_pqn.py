"""PQN: worked examples, a whole update against plain torch, known faults, and every command."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn, tensor

import seedbed
from helpers import QUICK, QUICK_FLAGS, Script, cli, estimated, make_trainer, trained, weights
from seedbed.agents.algorithms.pqn import q_lambda_returns
from seedbed.experiments.studies.study import plan_study

both_paths = pytest.mark.parametrize("fused", [True, False])
HERE = {"seeds": 2, "workers": 1, "quiet": True, "n_eval_episodes": 2}


def q_values(trainer, obs):
    policy = trainer.policies[0]
    return policy.output(policy.prepare(tensor([obs])), None)[0][0].detach()


@pytest.mark.parametrize(
    ("next_value", "continues", "expected"),
    [
        ([3, 1, 4], [True, True, False], [3.6865, 2.97, 5.6]),
        ([3, 0, 4], [True, False, False], [2.35, 0, 5.6]),  # the second step terminates
        ([3, 2, 4], [True, False, False], [3.16, 1.8, 5.6]),  # it meets a time limit
    ],
)
def test_the_returns_of_the_worked_example(next_value, continues, expected):
    columns = (tensor([1.0, 0, 2]), tensor(next_value).float(), tensor(continues))
    steps = (column.view(1, 3, 1, 1) for column in columns)
    found = q_lambda_returns(*steps, gamma=tensor([[0.9]]), q_lambda=tensor([[0.5]]))
    assert found.flatten().tolist() == pytest.approx(expected)


def plain_copy(mlp):
    layers = []
    for matrix, bias in mlp.layers(mlp.weights.detach()):
        linear = nn.Linear(*matrix.shape[1:])
        linear.load_state_dict({"weight": matrix[0].T, "bias": bias[0, 0]})
        layers += [linear, nn.LayerNorm(linear.out_features, elementwise_affine=False), nn.ReLU()]
    return nn.Sequential(*layers[:-2])


def plain_returns(net, rollout, gamma, q_lambda):
    reward, terminated, ended = (
        x[0, :, :, 0] for x in (rollout.reward, rollout.terminated, rollout.ended)
    )
    value = net(rollout.final_obs[0, :, :, 0]).amax(-1) * ~terminated
    returns = reward + gamma * value
    for t in reversed(range(len(reward) - 1)):
        mixed = q_lambda * returns[t + 1] + (1 - q_lambda) * value[t]
        returns[t] = torch.where(ended[t], returns[t], reward[t] + gamma * mixed)
    return returns


@both_paths
def test_whole_updates_equal_plain_torch_with_its_radam(fused):
    """Twelve steps, since RAdam changes its rule after five."""
    settings = {"minibatch_size": None, "n_epochs": 4, "lr_schedule": "constant", "fused": fused}
    settings |= {"learning_rate": 0.01, "q_lambda": 0.7, "gamma": 0.9, "max_grad_norm": 2.0}
    trainer = make_trainer("CartPole-v1", "pqn", env_kwargs={"max_episode_steps": 12}, **settings)
    learner = trainer.learners[0]
    net = plain_copy(learner.policy.net)
    optimizer = torch.optim.RAdam(net.parameters(), lr=0.01)
    endings = set()
    for _ in range(3):
        trainer.iterate()
        rollout = learner.rollout
        endings |= {name for name in ("terminated", "truncated") if getattr(rollout, name).any()}
        with torch.no_grad():
            returns = plain_returns(net, rollout, 0.9, 0.7)
        for _ in range(4):
            q = net(rollout.obs[0, :, :, 0]).gather(-1, rollout.action[0]).squeeze(-1)
            optimizer.zero_grad()
            ((q - returns).square().mean() / 2).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 2.0)
            optimizer.step()
    assert endings == {"terminated", "truncated"}
    ours = plain_copy(learner.policy.net)
    torch.testing.assert_close(ours.state_dict(), net.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, 10), (True, 1)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(is_terminal, expected):
    steps = [(0.5, 1.0, is_terminal, not is_terminal)]
    settings = {"gamma": 0.9, "learning_rate": 0.02, "steps": 65 * 150, "exploration_final_eps": 1}
    trainer = trained(150, lambda: Script(steps, starts=(0.5,)), "pqn", **settings)
    assert q_values(trainer, [0.5]).tolist() == pytest.approx([expected] * 2, abs=0.1)


class Masked(gymnasium.Env):
    """Three steps, in which only the action with the step's number is legal."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(4)

    def __init__(self, is_limited=False):
        self.is_limited = is_limited

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.see()

    def step(self, action):
        assert action == self.age
        self.age += 1
        obs, info = self.see()
        is_last = self.age == 3
        return obs, 1.0, is_last and not self.is_limited, is_last and self.is_limited, info

    def see(self):
        return np.float32([self.age]), {"action_mask": np.arange(4) == self.age}


def test_the_target_takes_the_best_legal_action_even_after_the_last_step():
    trainer = make_trainer(Masked, "pqn", n_envs=1, n_steps=5, minibatch_size=5, q_lambda=0.0)
    target = estimated(trainer).batch.target[0]
    first, second = (1 + 0.99 * q_values(trainer, [float(k)])[k].item() for k in (1, 2))
    assert target.tolist() == pytest.approx([first, second, 1, first, second], abs=1e-5)
    assert any(q_values(trainer, [float(k)]).argmax() != k for k in (1, 2))
    assert trainer.notes() == []


def test_a_step_whose_next_mask_is_unknown_is_left_out_and_that_is_said():
    settings = {"n_envs": 1, "n_steps": 4, "minibatch_size": 4, "q_lambda": 1.0}
    trainer = make_trainer(Masked, "pqn", env_kwargs={"is_limited": True}, **settings)
    batch = estimated(trainer).batch
    assert batch.valid[0].tolist() == [1, 1, 0, 1]
    assert batch.target[0, 1].item() == pytest.approx(1 + 0.99 * q_values(trainer, [2.0])[2].item())
    assert "does not learn from the step" in trainer.notes()[0]


def test_each_env_has_its_own_coin_and_each_run_its_own_rate():
    rates = {"exploration_initial_eps": (0.0, 0.5, 1.0)}
    trainer = make_trainer("Acrobot-v1", "pqn", (0, 0, 0), rates, n_envs=400, n_steps=8)
    [rollout] = trainer.collect()
    best = trainer.policies[0].output(rollout.obs, None)[0].argmax(-1)
    explored = (rollout.action != best).float().mean((2, 3))  # [run, time]
    expected = tensor([[0.0], [1 / 3], [2 / 3]]).expand(-1, 8)  # one random action in 3 is the best
    torch.testing.assert_close(explored, expected, atol=0.08, rtol=0)
    assert not explored[0].any()


def test_the_exploration_rate_falls_and_then_stays():
    trainer = make_trainer(
        "CartPole-v1",
        "pqn",
        (0, 1),
        {"exploration_fraction": (0.4, 0.0)},
        exploration_final_eps=0.2,
    )
    rates = []
    for _ in range(6):
        trainer.iterate(measure=True)
        rates.append(trainer.metrics()["exploration_rate"])
    expected = [[1, 0.8, 0.6, 0.4, 0.2, 0.2], [0.2] * 6]
    np.testing.assert_allclose(np.transpose(rates), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["q_lambda", "gamma", "reward_scale", "learning_rate"])
def test_a_per_run_setting_reaches_its_own_run(name):
    values, sizes = (0.1, 0.9, 0.5), {"n_envs": 3, "n_steps": 3, "minibatch_size": 3}
    batch = weights(trained(2, "CartPole-v1", "pqn", (5, 5, 5), {name: values}, **sizes))
    for run, value in enumerate(values):
        alone = weights(trained(2, "CartPole-v1", "pqn", (5,), **sizes | {name: value}))
        torch.testing.assert_close(alone[0], batch[run], atol=1e-4, rtol=0)
    assert not torch.equal(batch[0], batch[1])


def test_it_resumes_exactly_evaluates_exports_and_plots(capsys):
    settings = QUICK | HERE | {"lr_schedule": "constant", "exploration_fraction": 0}
    whole = seedbed.train("pqn", "Acrobot-v1", out="whole", **settings)
    seedbed.train("pqn", "Acrobot-v1", out="half", **settings | {"steps": 320})
    resumed = seedbed.resume("half", steps=640, workers=1, quiet=True)
    columns = ["step", "value_loss", "q_value", "grad_norm", "exploration_rate"]
    assert (
        resumed.metrics.sort_values(["run", "step"])[columns].values.tolist()
        == whole.metrics.sort_values(["run", "step"])[columns].values.tolist()
    )
    assert not {"entropy", "clip_fraction", "policy_loss"} & set(whole.metrics.columns)
    assert "clip_range" not in json.loads(Path("whole/run.json").read_text())["settings"]

    [arm] = json.loads(cli(capsys, "eval", "whole", "--json")[1])["arms"]
    assert [run["eval_return"] for run in arm["runs"]] == list(whole.scores)
    assert cli(capsys, "export", "whole", "--out", "q.pt2")[0] == 0
    obs = np.random.default_rng(0).normal(size=(50, 6)).astype("float32")
    actions = whole.policy(seed=0).predict(obs, deterministic=True)[0]
    assert torch.export.load("q.pt2").module()(torch.from_numpy(obs)).tolist() == actions.tolist()
    assert len(set(actions)) > 1
    assert cli(capsys, "plot", "whole", "--metric", "q_value", "--out", "q.png")[0] == 0


def test_a_study_gives_each_family_its_own_settings(capsys):
    Path("study.toml").write_text(
        'algorithms = ["ppo", "pqn"]\nenvs = ["CartPole-v1"]\nseeds = 2\nclip_range = 0.1\n'
        + "".join(f"{name} = {value}\n" for name, value in QUICK.items())
        + "q_lambda = 0.5\n"
    )
    assert cli(capsys, "run", "study.toml", "--out", "study", "--workers", 1)[0] == 0
    ppo, pqn = (
        json.loads(x.read_text())["settings"] for x in sorted(Path("study").rglob("run.json"))
    )
    assert (ppo["clip_range"], pqn["q_lambda"]) == (0.1, 0.5)
    assert "q_lambda" not in ppo and "clip_range" not in pqn


def test_it_is_tuned_over_its_own_ranges(capsys):
    flags = [
        "--trials",
        2,
        "--seeds",
        2,
        "--workers",
        1,
        "--metric",
        "eval_return",
        "--out",
        "search",
    ]
    status, _, err = cli(capsys, "tune", "pqn", "CartPole-v1", *QUICK_FLAGS, *flags)
    assert status == 0, err
    best = Path("search/best.toml").read_text()
    assert "q_lambda" in best and "ent_coef" not in best


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train pqn Pendulum-v1", "pqn needs one Discrete action"),
        ("train pqn tictactoe_v3", "takes turns"),
        ("train pqn CartPole-v1 --clip-range 0.1", "clip_range would have no effect on pqn"),
        ("tune pqn CartPole-v1 --clip-range 0.1", "clip_range would have no effect on pqn"),
        ("train ppo CartPole-v1 --sweep q_lambda=0,1", "q_lambda would have no effect on ppo"),
        ("train pqn CartPole-v1 --preset sb3", "but not sb3"),
    ],
)
def test_what_it_cannot_do_is_refused(words, message, capsys):
    status, _, err = cli(capsys, *words.split())
    assert status == 2 and message in err


def test_logits_are_not_taken_for_values():
    seedbed.train("pqn", "CartPole-v1", out="values", **QUICK | HERE)
    with pytest.raises(seedbed.UsageError, match="same family"):
        seedbed.train("ppo", "CartPole-v1", start_from="values", **QUICK | HERE)
    arms = {"ppo": {}, "pqn": {"start_from": "ppo"}}
    with pytest.raises(seedbed.UsageError, match="same family"):
        plan_study(Path("study.toml"), "", {"envs": ["CartPole-v1"], "arms": arms}, {})


@pytest.mark.slow
def test_it_learns_acrobot_by_default():
    assert seedbed.train("pqn", "Acrobot-v1", seeds=4, workers=1, quiet=True).scores.mean() > -100
