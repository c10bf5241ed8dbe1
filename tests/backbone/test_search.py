import json


def test_a_search_tries_every_sort_of_member(encoder_run):
    trials = json.loads((encoder_run / "result.json").read_text())["search"]["trials"]
    assert [trial["cell"] for trial in trials[:4]] == ["linear", "frozen", "frozen", "tuned"]
    assert "states" in [trial["choices"].get("tokens") for trial in trials]
    assert all(trial["outcome"] == "finished" for trial in trials)
