import torch
from scipy.stats import kstest

from seedbed.envs.streams import Stream


def test_matches_the_published_splitmix64_sequence():
    stream = Stream([0], "")
    stream.position.fill_(1234567)
    drawn = [x % 2**64 for x in stream.integers(3)[0].tolist()]
    assert drawn == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_a_seed_draws_the_same_numbers_in_any_batch_and_in_any_portions():
    alone, batch = Stream([7], "actions"), Stream([3, 7, 0], "actions")
    portions = torch.cat([alone.uniform(4), alone.uniform(6)], dim=1)
    assert torch.equal(portions[0], batch.uniform(10)[1])
    assert not torch.equal(portions, Stream([7], "shuffle").uniform(10))


def test_draws_have_their_distributions_and_seeds_are_uncorrelated():
    stream = Stream(range(8), "test")
    uniform, normal = stream.uniform(20_000), stream.normal(20_000)
    assert kstest(uniform.flatten(), "uniform").pvalue > 0.01
    assert kstest(normal.flatten(), "norm").pvalue > 0.01
    assert (normal.corrcoef() - torch.eye(8)).abs().max() < 0.03
