"""`pdes splits` lists every valid split, and its estimates find the best."""

import json

import pytest

import pdes

PARAMS = {"model": "gpt-7.5b", "layers": 4, "global_batch": 16, "cp": 1}
WORDS = ["splits", "selene", "--ranks", 16, "--fidelity", "analytic", "--workers", 1]


def ranked(params=PARAMS, **options):
    options = {"ranks": 16, "fidelity": "analytic", "workers": 1} | options
    return pdes.rank_splits("selene", params=params, **options)


def test_the_estimates_find_the_best_of_all():
    every, few = (ranked(PARAMS | {"micro_batch": 1}, top=top) for top in (1000, 3))
    assert few.best.runtime_s == every.best.runtime_s == every.splits[0].runtime_s
    assert [split.runtime_s is None for split in few.splits[2:4]] == [False, True]
    times = [split.runtime_s for split in every.splits]
    assert times == sorted(times)
    assert [split.estimate_s for split in every.splits[:5]] == pytest.approx(times[:5], rel=0.1)


def test_it_lists_each_valid_split_once():
    splits = ranked(PARAMS | {"Micro-Batch": 1, "vp": 1}, top=1).splits
    found = sorted((split.sizes["tp"], split.sizes["pp"], split.dp) for split in splits)
    sizes = [(tp, pp) for tp in (1, 2, 4, 8, 16) for pp in (1, 2, 4) if tp * pp <= 16]
    assert found == [(tp, pp, 16 // (tp * pp)) for tp, pp in sizes]


def test_the_command_puts_those_that_do_not_fit_last(cli):
    words = [*WORDS, "-p", "model=gpt-22b", "-p", "global_batch=16", "-p", "cp=1", "--top", 1]
    lines = cli(*words, "--all").out.splitlines()
    assert lines[1].endswith("%") and "too large" in lines[-3] and "fit in memory" in lines[-1]
    shown = json.loads(cli(*words, "--json").out)
    assert shown["runtime_s"] == shown["splits"][0]["runtime_s"]
    assert len(shown["splits"]) == len(lines) - 3


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({"model": "gpt-22b"}, "give -p global_batch"),
        ({"model": "gpt-1t", "global_batch": 16}, "none of the .* fits a GPU"),
        (PARAMS | {"global_batch": 10**18}, "too large to search"),
        (PARAMS | {"tp": 3}, "no split .* is valid on 16 GPUs: .*must divide"),
    ],
)
def test_what_cannot_be_ranked_is_refused(params, problem):
    with pytest.raises(pdes.InputError, match=problem):
        ranked(params)


def test_the_engine_options_reach_each_simulation(cli):
    small = ["layers=2", "hidden=256", "vocab=64", "seq=16", "global_batch=16", "cp=1"]
    words = [*WORDS, "--top", 1, "--json", *(word for one in small for word in ("-p", one))]

    def best(*more):
        return json.loads(cli(*words, *more).out)

    engine = best("--workers", 2, "--sync", "conservative")["engine"]
    assert (engine["workers"], engine["sync"]) == (2, "conservative")
    skipped, whole = best("-p", "steps=3000"), best("-p", "steps=3000", "--every-step")
    assert skipped["simulated_share"] < whole["simulated_share"] == 1
    assert skipped["runtime_s"] == pytest.approx(whole["runtime_s"], rel=0.01)
