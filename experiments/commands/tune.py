"""Search for good settings with Optuna, on seeds that reported runs do not use.

Running it again continues the search. Without --search it tries three settings that matter most:
for PPO's family, learning_rate, gamma and ent_coef.

example:
  seedbed tune ppo Acrobot-v1 --steps 100k --search learning_rate=1e-4:1e-2:log n_epochs=2,4,8
"""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from seedbed.agents.settings.core import read_settings
from seedbed.agents.settings.kinds import COUNT
from seedbed.envs.errors import UsageError
from seedbed.experiments.commands import options
from seedbed.experiments.commands.parser import Parser
from seedbed.experiments.studies.pairs import read_env_kwargs, read_pairs

if TYPE_CHECKING:
    from seedbed.experiments.studies.search import Search

# A user's setting may have one of these names, but the flag is this command's.
_OWN_OPTIONS = {"search", "trials", "batch", "metric", "lower_is_better", "accept_mixed_code"}


def add_arguments(parser: Parser) -> None:
    options.add_task(parser)
    add = parser.add_argument
    add("--search", metavar="SETTING=RANGE", help="LOW:HIGH, LOW:HIGH:log or A,B,C", **options.MANY)
    add("--trials", default=32, metavar="N", help="settings to try (default: 32)")
    add("--batch", default=8, metavar="N", help="trials that train together (default: 8)")
    add("--seeds", default=4, metavar="N", help="per trial, from seed 1,000,000 (default: 4)")
    add("--metric", default="auc", help="as for `seedbed compare` (default: auc)")
    add("--lower-is-better", action="store_true", help="minimise the metric")
    add("--out", type=Path, metavar="DIR", help="default: runs/tune-ALGORITHM-ENV")
    options.add_accept_mixed_code(parser)
    options.add_machine_options(parser)
    options.add_settings(parser)


def run(arguments: Namespace) -> None:
    from seedbed.experiments.storage.files import folder_name
    from seedbed.experiments.studies.runner import run_study
    from seedbed.experiments.studies.tuning import tune

    search = _read_search(arguments)
    root = arguments.out or Path("runs", folder_name(f"tune-{arguments.algorithm}-{arguments.env}"))
    train = partial(
        run_study,
        root=root,
        command=arguments.command,
        machine=search.machine,
        may_mix_code=arguments.accept_mixed_code,
    )
    print(tune(search, root, train))


def _read_search(arguments: Namespace) -> "Search":
    from seedbed.envs.arguments import refuse_env_arguments
    from seedbed.experiments.analysis.scores import Metric
    from seedbed.experiments.catalog import schema_of
    from seedbed.experiments.planning.plan import find_algorithm, refuse_other_algorithms_settings
    from seedbed.experiments.studies.known_settings import names_in
    from seedbed.experiments.studies.search import Search
    from seedbed.experiments.studies.search_space import read_range

    algorithm = find_algorithm(arguments.algorithm)
    refuse_other_algorithms_settings(algorithm, vars(arguments))
    schema = schema_of(algorithm)
    usual = algorithm.family.search_space
    names = names_in(schema)
    flagged = set(names) - _OWN_OPTIONS
    given = {name: value for name, value in vars(arguments).items() if name in flagged}
    default = {name: text for name, text in usual.items() if name not in given}
    ranges = read_pairs("--search", arguments.search) or default
    if not ranges:
        raise UsageError(f"{', '.join(usual)} are all set. Name others with --search.")
    others = [name for name in ranges if name not in names]
    refuse_env_arguments(others, arguments.env, read_env_kwargs(arguments.env_kwargs), varied=True)
    refuse_other_algorithms_settings(algorithm, others)
    return Search(
        algorithm=arguments.algorithm,
        env=arguments.env,
        env_words=arguments.env_kwargs,
        preset=arguments.preset,
        backend=arguments.backend,
        fixed=read_settings(given, schema),
        space={name: read_range(name, text, schema) for name, text in ranges.items()},
        seeds=COUNT.read("seeds", arguments.seeds),
        metric=Metric(arguments.metric),
        lower_is_better=arguments.lower_is_better,
        trials=COUNT.read("trials", arguments.trials),
        batch=COUNT.read("batch", arguments.batch),
        machine=options.read_machine(arguments),
    )
