import pytest

from casmas_tf import ContinualSettings, UserError
from casmas_tf.files import write_json
from casmas_tf.kinds.registry import KINDS
from casmas_tf.planning.resolve import resolve
from casmas_tf.planning.unused_flags import uses_of
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.settings.runs import SETTINGS_OF_COMMAND
from casmas_tf.settings.uses import Use
from tests.kinds.tagging.trips import write_trips
from tests.samples import order_rows, write_rows


def given(line):
    command, *words = line.split()
    settings = SETTINGS_OF_COMMAND[command]
    flags = parse_flags(command, settings, ["--tasks=synthetic/logic", "--run_dir=unused", *words])
    return to_settings(settings, flags)


@pytest.mark.parametrize("settings", SETTINGS_OF_COMMAND.values())
def test_every_flag_says_when_it_is_used(settings):
    assert [name for name in settings.flag_names() if not settings.use_of(name)] == []


def test_the_kinds_list_exactly_the_flags_that_depend_on_the_kind():
    search = SETTINGS_OF_COMMAND["search"]
    of_kinds = {name for name in search.flag_names() if Use.KIND in search.use_of(name)}
    assert {name for kind in KINDS.values() for name in kind.flags} == of_kinds


@pytest.mark.parametrize("line", ["search", "train --cell=gru", "continual", "tune"])
def test_a_plan_decides_every_condition(line):
    settings = given(line)
    assert set(uses_of(settings, resolve(settings))) == set(Use) - {Use.ALWAYS, Use.KIND}


@pytest.mark.parametrize(
    ("refusing", "flag", "reason", "using"),
    [
        ("search", "--word_size=9", "and not on texts", "search --tasks=synthetic/shapes"),
        ("search --tasks=synthetic/shapes", "--metric=f1", "only on texts", ""),
        ("search", "--shortlist=2", "a cell is searched", "search --space=cell"),
        ("search --space=model", "--search_rounds=2", "a cell is searched", "search"),
        ("search --space=cell", "--population=9", "=evolution", "tune --strategy=evolution"),
        ("tune --strategy=random", "--temperature=2", "=reinforce", "tune"),
        ("search --space=cell", "--trials=2", "--search_rounds", "search"),
        ("search --space=cell", "--keep_rows=2", "--space=model", "continual"),
        ("search", "--task_weights=2", "several tasks", ""),
        ("search", "--teacher_weight=0.5", "with a --teacher", "search --teacher=hf://a/b"),
        ("search", "--augment=2", "with a --teacher", "search --teacher=hf://a/b"),
        ("train --cell=linear", "--units=9", "a network", "train --cell=linear --baselines=gru"),
        ("train --cell=linear", "--retrain_epochs=2", "trains none", "train --cell=gru"),
        ("train --cell=linear", "--batch_size=9", "", "train --cell=linear --teacher=hf://a/b"),
        ("train --cell=preset:bert", "--separate_encoders", "from scratch", "train --cell=gru"),
        ("continual", "--l2_weight=1", "--method=l2", "continual --method=l2"),
        ("continual --space=model", "--unit_cost=1", "--space=cell", "continual"),
        ("continual --method=joint", "--strategy=random", "are searched", "continual"),
        ("tune --cell=gru", "--nodes=2", "new cells", "tune"),
        ("tune", "--unit_cost=1", "one after another", ""),
    ],
)
def test_a_flag_is_refused_only_where_it_does_nothing(refusing, flag, reason, using):
    name = flag.removeprefix("--").partition("=")[0]
    with pytest.raises(UserError, match=f"--{name} has no effect on .*{reason}"):
        resolve(given(f"{refusing} {flag}"))
    resolve(given(f"{refusing} {flag} --allow_unused={name}"))
    if using:
        resolve(given(f"{using} {flag}"))


def test_a_default_value_and_a_limit_that_the_linear_model_follows_pass():
    settings = resolve(given("train --cell=linear --units=64 --max_tokens=30000")).settings
    assert settings.max_tokens == 30000


def test_inspect_refuses_a_flag_of_another_kind(casmas, tmp_path):
    tasks = f"--tasks={write_trips(tmp_path / 'trips.conll')}"
    assert "and not on tagged sentences" in casmas("inspect", tasks, "--metric=f1", status=2)


@pytest.mark.parametrize("heading", ["Replay: casmas", "Use: casmas", "casmas"])
def test_an_earlier_releases_flagfile_replays_but_excuses_no_other_flag(heading, tmp_path):
    path = tmp_path / "stored.flags"
    path.write_text(f"# format 1. {heading} train\n--cell=linear\n--units=9\n--dropout=0.2\n")
    assert resolve(given(f"train --flagfile={path}")).settings.units == 9
    with pytest.raises(UserError, match="--dropout has no effect"):
        resolve(given(f"train --flagfile={path} --dropout=0.5"))


def test_a_run_that_has_begun_with_an_unused_flag_resumes(tmp_path):
    settings = given(f"train --cell=linear --units=9 --run_dir={tmp_path}")
    with pytest.raises(UserError, match="--units has no effect"):
        resolve(settings)
    write_json(
        tmp_path / "run.json", {"command": "train", "settings": {}, "data": {}, "inputs": {}}
    )
    assert resolve(settings).settings.units == 9


def test_an_addition_stays_within_any_budget_but_cannot_follow_a_limit_on_size(model_run, tmp_path):
    rows = write_rows(tmp_path / "more.tsv", order_rows(60, 99))
    flags = {"from_run": model_run, "add_to": "order", "tasks": f"order={rows}"}
    flags["run_dir"] = tmp_path / "run"
    assert not resolve(ContinualSettings(**flags, trials=1)).learns_afresh
    with pytest.raises(UserError, match="--max_weights has no effect"):
        resolve(ContinualSettings(**flags, max_weights=9000))
