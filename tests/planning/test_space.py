import pytest

from casmas_tf import SearchSettings, UserError
from casmas_tf.planning.resolve import resolve
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from casmas_tf.settings import SettingsError


def search(**options):
    return resolve(SearchSettings(tasks="synthetic/logic", run_dir="b", **options)).settings


def replayed(settings, *more):
    flags = parse_flags("search", SearchSettings, [*settings.as_replay().as_flags(), *more])
    return resolve(to_settings(SearchSettings, flags)).settings


def test_the_whole_model_is_searched_by_default_and_compared_with_linear_and_lstm():
    assert (search().space, search().baselines, search().seconds) == (
        "model",
        ("linear", "lstm"),
        240,
    )
    assert search(trials=3).seconds == float("inf") and search(trials=3, minutes=2).seconds == 120


@pytest.mark.parametrize("name", ["search_rounds", "weight_steps", "controller_steps"])
def test_the_budget_of_the_papers_search_means_the_cell_unless_a_space_is_given(name):
    given = {name: getattr(SearchSettings, name)}
    assert (search(**given).space, search(**given).baselines) == ("cell", ("lstm",))
    assert search(**given, space="model").space == "model"


def test_a_stored_flagfile_pins_only_what_the_user_gave():
    settings = search(units=SearchSettings.units)
    assert (
        settings.pinned == ("units",)
        and replayed(settings).defining_values() == settings.defining_values()
    )
    assert replayed(settings, "--dropout=0.4").pinned == ("units", "dropout")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search_rounds": 2, "minutes": 3}, "--minutes has no effect on this cell search"),
        ({"token_table": "a", "embeddings": "b"}, "not both"),
        ({"space": "model", "transfer_to": "c", "transfer_table": True}, "needs --space=cell"),
        ({"pinned": "seed"}, "--pinned must be among"),
    ],
)
def test_flags_that_do_not_go_together(options, message):
    with pytest.raises((SettingsError, UserError), match=message):
        search(**options)
