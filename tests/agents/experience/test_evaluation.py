import itertools

import numpy as np
import pytest
import torch

from helpers import Bandit, Script, make_trainer, trained
from seedbed.agents.experience.evaluation import evaluate
from seedbed.envs.registry import find_env


def score(trainer, env, episodes=10):
    env = find_env(env).make([0], episodes, "evaluation")
    return evaluate(trainer.policies, env, trainer.settings, [0])


def test_short_episodes_do_not_crowd_out_long_ones():
    lengths = itertools.cycle([1, 10])

    def make():
        return Script([(0.0, 1, False, False)] * (next(lengths) - 1) + [(0.0, 1, True, False)])

    assert score(make_trainer(Bandit), make).returns.mean() == 5.5


def test_an_endless_episode_is_cut_off_and_counted():
    trainer = make_trainer(Bandit, eval_max_steps=7)
    result = score(trainer, lambda: Script([(0.0, 1, False, False)]), episodes=3)
    assert result.returns.tolist() == [[7, 7, 7]] and result.capped.all()
    assert not score(trainer, Bandit).capped.any()


@pytest.mark.parametrize(("greedy", "expected"), [(True, 1), (False, 0.7)])
def test_greedy_and_sampled_scores_differ(greedy, expected):
    trainer = make_trainer(Bandit, eval_deterministic=greedy)
    net = trainer.learners[0].policy.net
    net.layers(net.weights.data)[-1][1].copy_(torch.tensor([0.3, 0.7]).log())
    returns = score(trainer, lambda: Bandit(lambda _, action: action), 1000).returns
    assert returns.mean().item() == pytest.approx(expected, abs=0.04)


def test_evaluation_repeats_and_leaves_training_untouched():
    settings = {"normalize_obs": True, "normalize_reward": True, "eval_deterministic": False}
    evaluated, untouched = trained(2, **settings), trained(3, **settings)
    first, second = (score(evaluated, "CartPole-v1").returns for _ in range(2))
    assert torch.equal(first, second) and first.std() > 0
    assert torch.equal(first, first.round())  # in raw rewards
    evaluated.iterate(measure=True)
    torch.testing.assert_close(evaluated.state_dict(), untouched.state_dict(), atol=0, rtol=0)


def test_a_nan_observation_spoils_the_score():
    result = score(make_trainer(Bandit), lambda: Script([(np.nan, 1, True, False)]))
    assert result.returns.isnan().all()
