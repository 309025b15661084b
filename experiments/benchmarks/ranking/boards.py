"""The two leaderboards: what each ranks by, and how its page explains that."""

from dataclasses import dataclass
from pathlib import Path

from seedbed.experiments.analysis.scores import Metric

_FOLDER = Path(__file__).parents[1]


@dataclass(frozen=True)
class Board:
    title: str
    file: Path  # a study with a claim's [tune] table
    area: Metric  # over all of training
    final: Metric
    final_title: str
    scores: str  # what the scores are, for the page
    cautions: str


ONE_AGENT = Board(
    title="Leaderboard",
    file=_FOLDER / "ranking.toml",
    area=Metric("auc"),
    final=Metric("train_return"),
    final_title="Last tenth",
    scores="""\
Scores are training returns, so they include the cost of exploring. The area under the curve is the
mean return over training, and decides the search.""",
    cautions="""\
- Families differ in their normalisation of rewards, activation, number of envs and schedule. So a
  gap between families need not come from the update rule.
- PPO's variants take PPO's defaults unless they have their own, which may favour PPO. On MinAtar
  those were tuned on Breakout. `ppo-ewma` has PPO's epochs.
- MinAtar's images are flattened, so its scores are not comparable with published ones. There
  `pqn` has its authors' settings for 20 times the steps, and `bounded-po` a median network that
  does not suit images.
- `scheduled-noise` starts with PPO's standard deviation, which is five times its default.
- `sac` and `td3` take a quarter of their usual gradient steps, with far smaller networks than
  usual, so their scores understate them.
- `d-ppo` is our reconstruction, in its centred reading. `band-po`, `ripo` and `vc-ppo` were
  published for language models, and our rules for the last two are second-hand.
- `sp3o` is left out, since it needs rollouts of several episodes.
""",
)

TEAMS = Board(
    title="Leaderboard of teams",
    file=_FOLDER / "team-ranking.toml",
    area=Metric("mean:test_success"),
    final=Metric("eval_success"),
    final_title="At the end",
    scores="""\
Scores are success rates on held-out episodes: battles won, or grids cleared. The area under the
curve is their mean over the tests during training, and decides the search.""",
    cautions="""\
- The networks are feed-forward and the budgets are short. Published results have recurrent
  networks and 2 to 20 million steps, so these scores are not comparable with them. `10x10-3p-3f`
  also has lbforaging's current food levels, which are harder than the published ones.
- The other settings, the discount among them, were chosen on `2s3z` and on `8x8-2p-2f-coop`: for
  `mappo` in PPO's family, for `vdn` among those with a buffer, and for `pqn-vdn`. The
  buffer's size and replay on foraging were chosen on `10x10-3p-3f`.
- The Q-learners with a buffer replay a step 4 times on SMAX and 8 times on foraging. Published ones
  replay it 16 or 32 times, which needs fewer steps.
- On SMAX the tests are greedy. On foraging a greedy team can get stuck, so PPO's family samples
  its actions, and the Q-learners keep exploring as they did at that point of training.
""",
)

BOARDS = {"ranking": ONE_AGENT, "team-ranking": TEAMS}  # by suite
