from tests.adapters.snippets import run_snippet


def test_the_documented_snippet_runs(server, monkeypatch, frees_sessions):
    monkeypatch.setenv("STEPWIRE_ADDRESS", server.address)
    names = run_snippet("Gymnasium")
    assert names["report"].ending == "cut_short"
    assert names["rewards"].shape == (16,)
    assert names["terminated"].all()
