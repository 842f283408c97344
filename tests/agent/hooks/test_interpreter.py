"""The interpreter's surroundings change nothing: its locale, or a profiler."""

import pytest

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0"}


@pytest.mark.parametrize(
    ("recorded_in", "replayed_in"),
    [({}, ASCII), ({}, {"PYTHONIOENCODING": "latin-1"}), (ASCII | {"PYTHONIOENCODING": "ascii:replace"}, {})],
)
def test_a_replay_uses_the_recorded_encodings(project, recorded_in, replayed_in):
    project.agent("""
        from pathlib import Path
        print("Zoë 灯", ascii(input()), ask("Hello"))
        Path("a.txt").write_text("für", errors="replace")
        with open("b.txt", "w", errors="replace") as file:
            file.write("für")
    """)
    project.record(stdin="é\n", env=project.env | recorded_in)

    assert project.replay(env=project.env | replayed_in).report["verdict"] == "identical"


def test_an_argument_that_the_locale_cannot_spell_replays(project):
    project.agent("print(ask(sys.argv[1]))")
    project.record(command=("python", "agent.py", "für"))

    assert project.replay(env=project.env | ASCII).report["verdict"] == "identical"


@pytest.mark.parametrize("start", ["cProfile.Profile().enable()", "sys.setprofile(lambda *event: None)"])
def test_a_collection_inside_a_profiled_generator_is_safe(project, start):
    project.env["PYTHONMALLOC"] = "debug"  # It overwrites what is freed.
    project.agent(f"""
        import cProfile, gc

        def collect():
            yield gc.collect()

        def resumed(collection, size=100):
            for _ in "x":
                yield
            "a" * size + "b" * size
            for _ in collection:
                pass

        {start}
        list(resumed(collect()))
    """)
    project.record()
