"""A constant is recognised after an edit has removed it, with no help from git."""

from otel_agent_replay.fingerprints import constants, sources
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import Reads, Run


def test_a_removed_constant_is_told_from_a_random_id(tmp_path):
    agent, settings = tmp_path / "agent.py", tmp_path / "settings.py"
    agent.write_text("order, plan = 'ord-5f2a9c01', 'standard'")
    settings.write_text("SHOP = '77ab01ff'")
    digests = {path.name: [sources.digest_file(path)] for path in (agent, settings)}
    hashes = constants.hashes_in([agent])
    agent.write_text("")

    def verdicts(noted):
        run = Run("0" * 32, sources=digests, reads=[Reads(NoteSource.CONSTANTS, "", [noted])])
        return list(
            map(constants.RecordedConstants(run, tmp_path).has, ["77ab01ff", "5f2a9c01", "standard", "e41b07d9"])
        )

    assert "5f2a9c01" not in str(hashes)
    assert verdicts(hashes) == [True, True, True, False]
    assert verdicts(["another key", *hashes[1:]]) == [True, None, None, None]
