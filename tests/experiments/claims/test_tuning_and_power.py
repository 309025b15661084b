import json

import numpy as np
import pytest

from claim_helpers import CARTPOLE, claim_text, labels, noise, rising

TUNED = 'basis = "paper"\nlearning_rate = 1e-3\n[tune]\n'


def peaked_at(world, **best_rates):
    def columns(arm, env, seed, settings):
        miss = np.log(settings.learning_rate / best_rates[arm]) ** 2
        return {"episode_return": rising(22, 400 - 10 * miss + noise(arm, seed))}

    world.columns = columns


def seeds_of(study):
    return {seed for cell, _ in study.cells for seed in cell.seeds}


def test_each_grid_grows_until_it_brackets_its_best_and_the_gap_vanishes(world):
    peaked_at(world, new=1e-3, old=2.7e-2)
    assert world.verdict(claim_text("margin = 20"))["verdict"] == "supported"
    world.studies.clear()
    result = world.verdict(claim_text("margin = 20", top=TUNED))
    grids = {x["arm"]: [trial["value"] for trial in x["trials"]] for x in result["tuning"]}
    assert grids == {
        "new": [3.33e-4, 1e-3, 3e-3],
        "old": [3.33e-4, 1e-3, 3e-3, 9e-3, 2.7e-2, 8.1e-2],
    }
    rates = [job.runs[0].settings.learning_rate for job in world.stage("").jobs]
    assert rates == [1e-3, 2.7e-2] and result["verdict"] == "no meaningful difference"
    assert labels(result) == {"seeds reused"}
    seeds = [seeds_of(world.stage(ending)) for ending in ("", ".tuning", ".pilot")]
    assert list(map(len, seeds)) == [10, 3, 6] and len(set.union(*seeds)) == 19


def test_a_best_value_that_stays_at_the_edge_is_labelled(world):
    peaked_at(world, new=1e-3, old=1e-5)
    result = world.verdict(claim_text("margin = 20", top=TUNED + "extensions = 1"))
    assert result["tuning"][1]["best"] == 1.11e-4 and labels(result) == {"best at the edge"}


def test_a_plan_warns_of_a_best_value_at_the_edge(world):
    peaked_at(world, new=1e-3, old=1e-5)
    _, _, err = world.command("plan", claim_text("margin = 20", top=TUNED + "extensions = 1"))
    assert "best at the edge. The best learning_rate of old" in err and "of new" not in err


@pytest.mark.parametrize(
    ("check", "is_warned"),
    [
        ('metric = "until=100:episode_return"', True),
        ('metric = "until=100:episode_return", lower_is_better = true', False),
        ('metric = "at_most=5000:until=100:episode_return"', False),
    ],
)
def test_a_plan_warns_of_a_check_that_wants_more_steps(world, check, is_warned):
    world.ending_at(new=400, old=300)
    status, _, err = world.command("plan", claim_text(check))
    assert status == 0, err
    assert ('"new beats old" takes a higher' in err) == is_warned


def test_a_trial_with_a_diverged_run_ranks_last_and_a_tie_stays_inside(world):
    def columns(arm, env, seed, settings):
        if arm == "new" and settings.learning_rate > 2e-3 and seed % 3 == 0:
            return None
        level = 300 + (arm == "new") * 1e5 * settings.learning_rate
        return {"episode_return": rising(22, level + noise(arm, seed))}

    world.columns = columns
    new, old = world.verdict(claim_text("", top=TUNED))["tuning"]
    assert new["best"] == old["best"] == 1e-3 and new["trials"][-1] == {
        "value": 3e-3,
        "score": None,
    }


def test_arms_may_search_another_setting_follow_or_stay(world):
    world.ending_at(new=400, old=300, twin=300, idle=100)
    world.columns, plain = None, world.columns
    world.columns = lambda arm, env, seed, settings: {
        "episode_return": plain(arm, env, seed, settings)["episode_return"]
        - 20 * abs(np.log(settings.clip_range / 0.4))
    }
    table = 'factor = 2\narms = { new = "clip_range", twin = { like = "new" }, idle = false }'
    result = world.verdict(claim_text("", arms=("new", "old", "twin", "idle"), top=TUNED + table))
    assert [search["arm"] for search in result["tuning"]] == ["new", "old"]
    assert [job.runs[0].settings.clip_range for job in world.stage("").jobs] == [0.4, 0.2, 0.4, 0.2]


def test_a_warm_start_is_searched_from_its_source_as_tuned_and_at_its_whole_budget(world):
    peaked_at(world, new=1e-4, old=1e-3, source=9e-3)
    arms = {
        "new": 'start_from = "source"',
        "old": 'start_from = "source"',
        "source": "steps = 9000",
    }
    world.verdict(claim_text("margin = 20", arms=arms, top=TUNED + "steps = 3000"))
    rates = [job.runs[0].settings.learning_rate for job in world.stage("").jobs]
    assert rates == [1.11e-4, 1e-3, 9e-3]
    search = world.stage(".tuning")
    jobs = {cell.arm: job for cell, job in search.cells}
    trials = [(cell, job) for cell, job in search.cells if job.start_from]
    assert len(trials) == 5 + 3 and {job.runs[0].settings.steps for _, job in trials} == {3000}
    [source] = {search.origin_of(cell, job).arm for cell, job in trials}
    runs = [(x.seed, x.settings.learning_rate, x.settings.steps) for x in jobs[source].runs]
    assert runs == [(1_000_000 + k, 9e-3, 9000) for k in range(3)]


def plan(world, text):
    status, out, err = world.command("plan", text, "--json")
    assert status == 0, err
    return json.loads(out)


def test_a_plan_gives_the_textbooks_seeds_and_a_smaller_design_is_refused(world):
    # To detect half a standard deviation takes 64 seeds per arm, and to show a match 86.
    world.ending_at(new=350, old=350, spread=20)
    top = 'basis = "paper"\npilot_seeds = 400'
    gain = claim_text("margin = 10, paired = false", top=top)
    assert plan(world, gain)["seeds_needed"] == pytest.approx(64, rel=0.12)
    match = gain.replace("margin", 'test = "matches", margin')
    needed = plan(world, match)["seeds_needed"]
    assert needed == pytest.approx(86, rel=0.12)

    status, _, err = world.command("run", match.replace("seeds = 10", f"seeds = {needed - 1}"))
    assert status == 2 and f"needs about {needed} seeds on {CARTPOLE}" in err
    assert not [root for root in world.studies if not root.suffix]
    assert (
        world.verdict(match.replace("seeds = 10", f"seeds = {needed}"))["power"][0]["needed"]
        == needed
    )
    assert "exploratory" in labels(world.verdict(match + "exploratory = true"))


def test_a_plan_does_not_tell_which_arm_wins(world):
    printed = []
    for new, old in ((400, 300), (300, 400)):
        world.ending_at(new=new, old=old)
        found = plan(world, claim_text("margin = 20", top=TUNED))
        printed.append((found["needs"], found["tuning"]))
    assert printed[0] == printed[1]


@pytest.mark.parametrize(("test", "gain"), [("matches-or-beats", 300 - 22), ("beats", 400 - 22)])
def test_a_margin_is_a_share_of_the_pilots_gain(test, gain, world):
    world.ending_at(new=400, old=300, spread=1)
    result = world.verdict(claim_text(f'test = "{test}", margin_share = 0.1'))
    assert result["checks"][0]["rows"][0]["margin"] == pytest.approx(gain / 10, abs=0.2)


def test_too_wide_a_margin_is_refused_after_the_pilot(world):
    world.ending_at(new=300, old=300)
    status, _, err = world.command("run", claim_text('test = "matches", margin = 200'))
    assert status == 2 and "over a fifth of the pilot's gain" in err


@pytest.mark.parametrize(
    ("check", "top", "message"),
    [
        ("margin_share = 0.25", "", "margin_share must be above 0 and at most 0.2"),
        ("margin_share = 0.1, margin = 3", "", "takes the place of margin"),
        ('margin_share = 0.1, metric = "log:auc"', "", "for a return or a success"),
        ('margin_share = 0.1, metric = "entropy"', "", "needs anchors"),
        ('role = "premis"', "", "Did you mean 'premise'"),
        ('role = "claim", decides = true', "", "not both"),
        ('role = "premise"', "", "at least one of the checks must decide"),
        ('weaker = "old"', "", "claims a match"),
        ('kind = "final", metric = "auc"', "", "for a final return"),
        ('metric = "auc"', 'kind = "final"', "no deciding check is on a final"),
        ('test = "ratio-of-spreads", margin = 0.5', "", "two arms or more"),
        ("", 'basis = "papre"', "basis must be paper or analogue or ours"),
        ("", "anchors = { Cartpole-v1 = [0, 1] }", "Did you mean 'CartPole-v1'"),
        ("", "pilot_seeds = 1", "pilot_seeds must be"),
        ("", 'waive = { plateau = "x" }', "Unknown premise"),
        ("", 'waive = { room = " " }', "needs a reason"),
        ("", 'basis = "ours"\nfirst_seed = 1_000_000', "kept for tuning"),
        ("", 'same_runs_as = "mine.toml"', "no runs of its own"),
        ("", 'same_runs_as = "none.toml"', "none.toml"),
        ("", 'basis = "ours"\nenv_kwargs = { max_episode_steps = 900 }', "needs anchors"),
        ("", 'same_runs_as = ""', "must name a .toml file"),
        ("", '[tune]\narms = { old = "" }', "name of a setting"),
        ("", '[tune]\nsetting = "gamma"', "a trial at 3 times the declared value"),
        ("", "[tune]\nsweep = { n_epochs = [1, 2] }", "not for n_epochs"),
        ("", "[tune]\ntrails = 3", "Did you mean 'trials'"),
        ("", "[tune]\ntrials = 2", "trials must be"),
        ("", "[tune]\ntrials = 300", "limit for trials"),
        ("", '[tune]\nsetting = "n_epochs"', "no n_epochs above 0"),
        ("", '[tune]\nsetting = "kl_coef"', "no effect"),
        ("", "[tune]\narms = { nwe = false }", "Did you mean 'new'"),
        ("", "[tune]\narms = { new = 3 }", "name of a setting"),
        ("", '[tune]\narms = { new = { like = "old" }, old = false }', "Unknown searched arm"),
        ("", "sweep.gamma = [0.9]\n[tune]", "Unknown arm"),
        (
            "",
            'arms.x = { algorithm = "ppo", start_from = "old" }\n[tune]\narms.old = { like = "x" }',
            "old cannot be like x",
        ),
        ("", 'arms.x = { algorithm = "ppo", expects = { update_kl = "under old" } }', "below X"),
        ("", 'arms.x = { algorithm = "ppo", expects = { update_kl = "below odl" } }', "'old'"),
        ("", 'arms.x = { algorithm = "ppo", expects = { update_k = "below old" } }', "update_kl"),
    ],
)
def test_a_mistake_is_refused_before_any_training(check, top, message, world):
    world.ending_at(new=400, old=300)
    status, _, err = world.command("run", claim_text(check, top=top))
    assert status == 2 and message in err and not world.studies


def test_an_arm_that_takes_its_rivals_rate_is_untuned(world):
    peaked_at(world, new=1e-3, old=2.7e-2)
    result = world.verdict(claim_text("", top=TUNED + 'arms.old = { like = "new" }'))
    assert labels(result) == {"untuned"}
    peaked_at(world, new=1e-3, old=2.7e-2, third=1e-3)
    top = TUNED + 'arms = { new = { like = "third" }, old = { like = "third" } }'
    assert "untuned" in labels(world.verdict(claim_text("", arms=("new", "old", "third"), top=top)))


@pytest.mark.parametrize(("own", "n_seeds"), [('"1k"', 6), ("0", 12), ("50", 12)])
def test_a_pilots_arms_share_seeds_as_the_claims_do(own, n_seeds, world):
    world.ending_at(new=400, old=300)
    arms = {"new": f"first_seed = {own}", "old": ""}
    world.verdict(claim_text("", arms=arms, top='basis = "ours"\nfirst_seed = 1000'))
    assert len(seeds_of(world.stage(".pilot"))) == n_seeds


def test_a_costly_arm_has_fewer_seeds_except_in_the_pilot(world):
    world.ending_at(new=400, old=300)
    arms = {"new": "max_seeds = 10", "old": "max_seeds = 99"}
    text = claim_text("", arms=arms, top='basis = "ours"\npilot_seeds = 11')
    result = world.verdict(text.replace("\nseeds = 10", "\nseeds = 12"))
    assert [cell.seeds for cell, _ in world.stage("").cells] == [[*range(10)], [*range(12)]]
    assert [len(cell.seeds) for cell, _ in world.stage(".pilot").cells] == [11, 11]
    assert result["seeds"] == [10, 12] and result["verdict"] == "supported"
    status, _, err = world.command("run", text.replace("max_seeds = 10", "max_seeds = 0"))
    assert status == 2 and "max_seeds" in err
