"""The verdict, from hand-written events."""

import pytest

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.verdict import Facts, Mode, judge
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.run import RUN, Entry, FileChange, Function, Printed, Run, Step

FORKS = [Mode.CODE_FORK, Mode.REBUILT_FORK, Mode.TRANSCRIPT_FORK]
FIRST_ID, OTHER_ID = "1b4e28ba-2fa1-41d2-883f-0016d3cca427", "7c9e6679-7425-40de-944b-e07fc1f90ae7"


def tool(index, name="look", output="result", **fields):
    return Step(index, "tool", name, Function({"id": index}, output), **{"fingerprint": "abc", **fields})


def chat(index):
    return Step(index, "model", "chat", Exchange("chat", "openai", Prompt(), Reply()), fidelity="rebuilt")


def recording(*steps, **fields):
    defaults = {"entry": Entry(hash_seed="1"), "result": {"exit_status": 0}}
    return Run("trace", steps=list(steps), **defaults | fields)


def trace(*steps, **fields):
    return Run("trace", steps=list(steps), **fields)


def matched(*indexes):
    return [events.Matched(index) for index in indexes]


def missed(step, **arguments):
    call = calls.normalize_step(Step(0, step.kind, step.name, Function(step.function.input | arguments)))
    return events.Missed(step.kind, step.name, call)


def replay(run, *journal, mode=Mode.CODE, **facts):
    return judge(run, [events.Started(), *journal], mode, Facts(**facts))


def assert_finding(report, verdict, text):
    assert report.verdict == verdict
    assert text in report.divergences[0].reason


def has_warning(report, text):
    return any(text in warning for warning in report.warnings)


class TestEveryMode:
    @pytest.mark.parametrize("mode", Mode)
    @pytest.mark.parametrize("steps", [[], [tool(1)]])
    def test_no_events_never_passes(self, mode, steps):
        assert_finding(judge(recording(*steps), [], mode), "incomplete", "did not start")

    @pytest.mark.parametrize("mode", [mode for mode in Mode if mode not in FORKS])
    def test_a_replay_that_only_started_never_passes(self, mode):
        assert replay(recording(chat(1)), mode=mode).exit_status != 0

    @pytest.mark.parametrize("mode", Mode)
    def test_every_reason_not_to_start_is_listed(self, mode):
        report = judge(recording(tool(1)), [events.Incomplete(None, "a"), events.Incomplete(1, "b")], mode)
        assert (report.verdict, [gap.reason for gap in report.divergences]) == ("incomplete", ["a", "b"])

    @pytest.mark.parametrize(
        ("mode", "clean", "with_divergence", "with_both", "listed"),
        [
            (Mode.CODE, "identical", "diverged", "diverged", ["divergence", "gap"]),
            (Mode.CODE_FORK, "forked", "stopped", "incomplete", ["divergence", "gap"]),
            (Mode.REBUILT, "consistent", "diverged", "incomplete", ["gap", "divergence"]),
            (Mode.REBUILT_FORK, "forked", "stopped", "incomplete", ["gap", "divergence"]),
            (Mode.TRANSCRIPT, "consistent", "diverged", "incomplete", ["gap", "divergence"]),
            (Mode.TRANSCRIPT_FORK, "forked", "stopped", "incomplete", ["gap", "divergence"]),
        ],
    )
    def test_precedence(self, mode, clean, with_divergence, with_both, listed):
        run, gap, divergence = recording(tool(1)), events.Incomplete(None, "gap"), events.Diverged(None, "divergence")
        assert replay(run, *matched(1), mode=mode).verdict == clean
        assert replay(run, *matched(1), divergence, mode=mode).verdict == with_divergence
        assert replay(run, *matched(1), gap, mode=mode).verdict == "incomplete"
        # Before the start, an event stops nothing.
        report = judge(run, [gap, events.Started(), *matched(1), divergence], mode)
        assert (report.verdict, [finding.reason for finding in report.divergences]) == (with_both, listed)
        assert report.mode == ("transcript" if "TRANSCRIPT" in mode.name else "code")

    @pytest.mark.parametrize("mode", Mode)
    def test_what_cannot_be_verified_never_passes(self, mode):
        doubts = events.Unverifiable(1, "unsure"), events.Unverifiable(None, "unsure")
        report = replay(recording(tool(1)), *matched(1), *doubts, mode=mode)
        assert (report.verdict, [gap.step for gap in report.divergences]) == ("incomplete", [1])

    @pytest.mark.parametrize("mode", Mode)
    def test_a_mismatch_never_passes(self, mode):
        report = replay(recording(tool(1)), *matched(1), events.Mismatched("unknown", "tool", "refund"), mode=mode)
        assert_finding(report, "stopped" if mode in FORKS else "diverged", "never recorded")

    @pytest.mark.parametrize("mode", [mode for mode in Mode if not mode.is_transcript])
    def test_a_step_that_two_processes_took_is_used_up(self, mode):
        report = replay(recording(tool(1)), *matched(1, 1), mode=mode)
        assert_finding(report, "stopped" if mode in FORKS else "diverged", "used up")


class TestCode:
    def test_the_report_counts_and_lists_without_duplicates(self):
        run = recording(tool(1), tool(2, parent=1), tool(3, in_run=False))
        notes = [events.Warned("mind"), events.Blocked("write", "out.txt"), events.InputFileDiffers("in.txt")]
        report = replay(run, events.Matched(1, [2]), events.BodySkipped(1, "unchanged"), *matched(3), *notes, *notes)
        assert (report.verdict, report.steps_matched, report.steps_recorded) == ("identical", 2, 2)
        assert (report.not_run, report.warnings, report.files_changed) == (["look"], ["mind"], ["in.txt"])
        assert report.blocked == [{"kind": "write", "target": "out.txt"}]

    def test_a_pass_does_not_count_the_steps_that_it_had_no_need_of(self):
        run = recording(tool(1, setup=True), tool(2, setup=True), tool(3), tool(4, outcome="uncertain"))
        passed, failed = replay(run, *matched(1, 3)), replay(run, *matched(1))
        assert (passed.verdict, passed.steps_matched, passed.steps_recorded) == ("identical", 2, 2)
        assert (failed.verdict, failed.steps_matched, failed.steps_recorded) == ("diverged", 1, 4)

    def test_after_a_stop_only_what_explains_it_counts(self):
        later = [*matched(1), events.Diverged(1, "later"), events.Warned("mind"), events.Blocked("write", "out.txt")]
        report = replay(recording(tool(1)), events.Incomplete(None, "first"), *later)
        assert (report.verdict, len(report.divergences), report.steps_matched) == ("incomplete", 1, 0)
        assert (report.warnings, len(report.blocked)) == (["mind"], 1)

    def test_only_the_outermost_unused_step_is_reported(self):
        report = replay(recording(tool(1), tool(2, parent=1), tool(3, setup=True)))
        assert (report.verdict, [divergence.step for divergence in report.divergences]) == ("diverged", [1])

    def test_a_step_that_was_still_running_at_the_end_need_not_be_made(self):
        report = replay(recording(tool(1, outcome="uncertain")))
        assert report.verdict == "identical"
        assert has_warning(report, "still running")

    def test_steps_around_a_run_count_only_if_it_had_its_own_process(self):
        start_up = tool(1, in_run=False)
        assert replay(recording(start_up)).verdict == "diverged"
        assert replay(recording(start_up, entry=Entry(whole_process=False), result={})).verdict == "identical"

    def test_a_miss_shows_the_nearest_step(self):
        report = replay(recording(tool(1)), missed(tool(1), id=2))
        assert_finding(report, "diverged", "differs from the nearest one, step 1")
        assert [*report.divergences[0].expected.values(), *report.divergences[0].actual.values()] == [1, 2]

    def test_a_miss_is_a_gap_if_the_recording_is_at_fault(self):
        partial = tool(1, fidelity="missing")
        assert_finding(replay(recording(partial), missed(partial, id=2)), "incomplete", "not recorded whole")
        cut_short = recording(result={}, outcome="uncertain")
        assert_finding(replay(cut_short, missed(tool(1))), "incomplete", "the recording ends before look")

    def test_a_missed_command_does_not_stop_the_replay(self):
        missed = events.Missed("process", "rm", {"process": "rm", "arguments": {}})
        report = replay(recording(tool(1)), missed, *matched(1))
        assert (report.verdict, report.steps_matched) == ("diverged", 1)

    def test_refused_access_diverges_unless_the_run_had_unhooked_traffic(self):
        refusal = events.Blocked("network", "db:5432", refused=True)
        assert_finding(replay(recording(), refusal), "diverged", "tried network access")
        assert_finding(replay(recording(unhooked=["pymongo"]), refusal), "incomplete", "db:5432 is a client")

    def test_unhooked_traffic_is_a_gap(self):
        assert_finding(replay(recording(unhooked=["pymongo"])), "incomplete", "the run used pymongo")

    def test_the_entry_must_be_reached_with_the_recorded_arguments_and_return_the_same(self):
        run = recording(entry=Entry("function", "main"), result={"returned": 1, "exit_status": 0})
        reached, returned = events.EntryReached(), events.BodyEnded(RUN, {"returned": 1})
        assert replay(run, reached, returned).verdict == "identical"
        assert_finding(replay(run, returned), "diverged", "before it reached main")
        assert_finding(replay(run, events.EntryDiffers({"a": 1}, {"a": 2}), reached, returned), "diverged", "arguments")
        assert_finding(replay(run, reached), "diverged", "the result differs")
        assert_finding(replay(run, reached, events.BodyEnded(RUN, {"returned": 2})), "diverged", "the result differs")

    def test_the_exit_status_a_crash_and_stdout_are_compared(self):
        run, hello = recording(stdout=[Printed("hello")]), events.StdoutWritten("hello")
        assert replay(run, events.StdoutWritten("hel"), events.StdoutWritten("lo")).verdict == "identical"
        assert replay(run).verdict == "diverged"
        assert replay(run, hello, exit_status=1).verdict == "diverged"
        assert replay(run, hello, events.Crashed(values.encode(KeyError("x")))).verdict == "diverged"

    def test_a_run_that_was_cut_short_is_incomplete_unless_it_was_reconciled(self):
        cut_short = {"result": {}, "outcome": "uncertain"}
        assert_finding(replay(recording(tool(1), **cut_short), *matched(1)), "incomplete", "cut short")
        assert replay(recording(tool(1, reconciled={"why": "seen"}), **cut_short), *matched(1)).verdict == "identical"

    def test_a_body_that_runs_again_must_end_as_before(self):
        run, ran = recording(tool(1)), events.Matched(1, ran=True)
        same, other = events.BodyEnded(1, {"returned": "result"}), events.BodyEnded(1, {"returned": "other"})
        assert replay(run, ran, same).verdict == "identical"
        assert_finding(replay(run, ran, other), "diverged", "ended differently")
        assert_finding(replay(run, ran), "diverged", "had not ended")
        assert_finding(replay(recording(tool(1, outcome="uncertain")), ran, same), "incomplete", "uncertain")
        assert replay(recording(tool(1, outcome="cancelled")), ran, other).verdict == "identical"

    def test_only_an_id_that_a_library_generated_may_differ(self):
        run, printed = recording(stdout=[Printed(FIRST_ID)]), events.StdoutWritten(OTHER_ID)
        assert replay(run, printed, ids_in_source=lambda ids: set()).verdict == "identical"
        assert replay(run, printed, ids_in_source=lambda ids: ids).verdict == "diverged"
        assert replay(run, events.IdGenerated(OTHER_ID), printed, ids_in_source=lambda ids: set()).verdict == "diverged"

    @pytest.mark.parametrize(
        ("journal", "facts", "text"),
        [
            ([events.BodySkipped(1, "changed", "it is native")], {}, "could not run: it is native"),
            ([events.NativeAccess("writer", "polars"), events.CodeChanged()], {}, "through polars"),
            ([], {"stale_files": {"job.sh": tool(1)}}, "job.sh has changed"),
            ([], {"edited_files": {"prompt.txt": "git tracks it now"}}, "prompt.txt has changed"),
            ([], {"new_files": ["skill.md"]}, "skill.md is new"),
            ([], {"deleted_files": ["skill.md"]}, "skill.md is gone"),
            ([], {"edited_variables": [(".env", "MODEL")]}, ".env now gives MODEL"),
        ],
    )
    def test_a_result_that_may_be_stale_is_a_gap_and_in_a_fork_a_warning(self, journal, facts, text):
        assert_finding(replay(recording(tool(1)), *matched(1), *journal, **facts), "incomplete", text)
        fork = replay(recording(tool(1)), *matched(1), *journal, mode=Mode.CODE_FORK, **facts)
        assert fork.verdict == "forked"
        assert has_warning(fork, text)

    @pytest.mark.parametrize(
        ("fields", "journal"),
        [
            ({}, [events.BodySkipped(1, "unknown")]),
            ({"format": 1}, [events.FileChanged("write", "out.txt")]),
            ({"result": {}}, []),
        ],
    )
    def test_what_a_recording_cannot_show_is_identical_only_on_its_commit(self, fields, journal):
        run = recording(tool(1), **fields)
        assert replay(run, *matched(1), *journal).verdict == "consistent"
        assert replay(run, *matched(1), *journal, is_recorded_commit=lambda: True).verdict == "identical"

    def test_an_assumed_value_or_a_rebuilt_answer_is_only_consistent(self):
        assert replay(recording(), events.PlaceholdersAssumed({"mark": "other"})).verdict == "consistent"
        assert replay(recording(tool(1, fidelity="rebuilt")), *matched(1)).verdict == "consistent"


class TestMovedProject:
    PANEL = "│ In /srv/shop/notes.txt │\n│ done                   │\n"

    def verdict(self, recorded, printed, is_unchanged=True):
        run, moved = recording(stdout=[Printed(recorded)]), {"/home/robert/work/shop": "/srv/shop"}
        return replay(run, events.StdoutWritten(printed), is_unchanged=is_unchanged, moved_directories=moved)

    @pytest.mark.parametrize(
        ("printed", "verdict"),
        [
            ("│ In /home/robert/work/s │\n│ hop/notes.txt done     │\n", "identical"),
            ("│ In /srv/shop/no │\n│ tes.txt done           │\n", "identical"),
            ("│ In /home/robert/work/s │\n│ hop/notes.txt failed   │\n", "diverged"),
            ("│ In /home/robert/work/s │\n│ hip/notes.txt done     │\n", "diverged"),
        ],
    )
    def test_a_console_may_wrap_its_path_otherwise(self, printed, verdict):
        assert self.verdict(self.PANEL, printed).verdict == verdict
        assert self.verdict(self.PANEL, printed, is_unchanged=False).verdict == "diverged"

    def test_layout_counts_in_output_that_has_no_such_path(self):
        assert self.verdict("a b", "a  b").verdict == "diverged"

    def test_a_path_that_cannot_be_mapped_is_named_as_the_cause(self):
        report = self.verdict("In …rv/shop", "In …rk/shop")
        assert has_warning(report, "The likely cause: the run was recorded with /srv/shop.")


class TestEffects:
    def test_reads_may_swap_and_effects_may_not(self):
        reads = replay(recording(tool(1), tool(2)), *matched(2, 1))
        assert reads.verdict == "identical"
        assert has_warning(reads, "came later")
        assert_finding(replay(recording(tool(1), tool(2, effects=True)), *matched(2, 1)), "diverged", "out of order")
        assert replay(recording(tool(1), tool(2, effects=True, task="a")), *matched(2, 1)).verdict == "identical"

    @pytest.mark.parametrize(
        ("other", "verdict"),
        [
            ("create unique index b on t (b);", "identical"),
            ("CREATE INDEX b ON t (b); DELETE FROM t", "diverged"),
            ("INSERT INTO t VALUES (1)", "diverged"),
            ("DROP INDEX a", "diverged"),
        ],
    )
    def test_indexes_may_be_created_in_any_order_but_not_past_a_write(self, other, verdict):
        statements = enumerate(["CREATE INDEX a ON t (a)", other], 1)
        run = recording(*(Step(index, "db", sql[:6], Function({"sql": sql})) for index, sql in statements))
        assert replay(run, *matched(2, 1)).verdict == verdict

    def test_a_new_order_in_unchanged_code_is_put_down_to_a_set(self):
        run = recording(tool(1, effects=True), tool(2, effects=True))
        assert has_warning(replay(run, *matched(2, 1), is_unchanged=True), "The likely cause: the calls are made in")
        assert not has_warning(replay(run, *matched(2, 1)), "a set")

    def test_files_are_compared_by_their_net_change(self):
        run = recording(file_changes=[FileChange("write", "out.txt", "ab")])
        write = events.FileChanged("write", "tmp", "a"), events.FileChanged("append", "tmp", "b")
        rename = events.FileChanged("rename", "tmp", "out.txt")
        assert replay(run, *write, rename, events.FileChanged("append", "new.log", "line")).verdict == "identical"
        assert_finding(replay(run), "diverged", "unused")
        assert_finding(replay(run, write[0], rename), "diverged", "the change to out.txt differs")
        assert_finding(replay(recording(), *write), "diverged", "never recorded")

    def test_a_file_change_may_not_move_past_a_step(self):
        run = recording(tool(1), file_changes=[FileChange("remove", "lock", after=1)])
        assert_finding(replay(run, events.FileChanged("remove", "lock"), *matched(1)), "diverged", "out of order")

    def test_changes_from_before_the_recording_began_are_not_compared(self):
        early, to_open_file = events.FileChanged("write", "early"), events.FileChanged("append", "open")
        assert replay(recording(), early, events.Instrumented(["open"]), to_open_file).verdict == "identical"
        assert replay(recording(), events.Instrumented([]), early, events.Instrumented([])).verdict == "diverged"

    def test_details_are_compared(self):
        report = replay(recording(tool(1, details={"env": "a"})), *matched(1), events.DetailsDiffer(1, {"env": "b"}))
        assert_finding(report, "diverged", "step 1 (look) differs")

    def test_a_database_setting_may_move_but_not_be_dropped(self):
        run = recording(Step(1, "db", "PRAGMA", Function({"sql": "PRAGMA foreign_keys = ON"}), setup=True))
        assert replay(run, events.SetupMatched(1)).verdict == "identical"
        assert_finding(replay(run), "diverged", "unused")

    def test_a_database_setting_without_its_input_is_not_overlooked(self):
        run = recording(Step(1, "db", "SET", setup=True, fidelity="missing", fidelity_reason="it was too large"))
        assert replay(run).verdict != "identical"


class TestRebuilt:
    def replay(self, run, *journal, **facts):
        return replay(run, *journal, mode=Mode.REBUILT, **facts)

    def test_a_tool_that_no_hook_saw_counts_if_a_later_prompt_matched(self):
        report = self.replay(trace(chat(1), tool(2), chat(3)), *matched(1, 3))
        assert (report.verdict, report.steps_matched) == ("consistent", 3)
        assert self.replay(trace(chat(1), tool(2)), *matched(1)).verdict == "diverged"
        named = trace(chat(1), tool(2), chat(3), entry=Entry(tools=["agent:look"]))
        assert_finding(self.replay(named, *matched(1, 3)), "diverged", "unused: step 2")

    def test_a_last_tool_that_ran_unseen_is_a_gap_with_a_remedy(self):
        bypassed = events.ToolsBypassed(["look"], {"look": "agent:look"})
        assert_finding(self.replay(trace(chat(1), tool(2)), *matched(1), bypassed), "incomplete", "--tool agent:look")

    def test_only_answered_tools_are_listed_as_not_run(self):
        report = self.replay(trace(tool(1), tool(2, "send")), events.Matched(1, ran=True), *matched(2))
        assert (report.verdict, report.not_run) == ("consistent", ["send"])

    def test_the_agent_may_fail_only_if_the_trace_did(self):
        assert_finding(self.replay(trace(chat(1)), *matched(1), exit_status=1), "diverged", "the agent failed")
        assert self.replay(trace(chat(1), outcome="error"), *matched(1), exit_status=1).verdict == "consistent"

    def test_an_unset_variable_and_refused_access_are_gaps(self):
        crash = events.VariableUnset("REGION"), events.Crashed(values.encode(KeyError("REGION")))
        assert_finding(self.replay(trace(chat(1)), *crash, exit_status=1), "incomplete", "the variable REGION")
        refusal = events.Blocked("network", "db", refused=True)
        assert_finding(self.replay(trace(chat(1)), refusal), "incomplete", "holds no answer")

    def test_a_divergence_outweighs_a_doubt(self):
        report = self.replay(trace(chat(1)), events.Unverifiable(1, "unsure"), events.Diverged(1, "other"))
        assert (report.verdict, len(report.divergences)) == ("diverged", 1)


class TestForks:
    def test_a_fork_may_leave_steps_unused_and_end_differently(self):
        journal = events.WentLive(1), events.WentLive(None), events.StdoutWritten("new")
        report = replay(recording(chat(1), tool(2)), *journal, mode=Mode.CODE_FORK, exit_status=4)
        assert (report.verdict, report.live_calls) == ("forked", 2)
        assert report.warnings == ["the agent ended with status 4."]

    def test_a_fork_must_reach_its_entry(self):
        report = replay(recording(entry=Entry("function", "main")), mode=Mode.CODE_FORK)
        assert_finding(report, "stopped", "before it reached main")

    def test_a_missed_tool_stops_a_fork_even_past_the_end_of_the_recording(self):
        report = replay(recording(result={}, outcome="uncertain"), missed(tool(1)), mode=Mode.CODE_FORK)
        assert report.verdict == "stopped"
        assert report.next_flag == "--stub look=null"

    @pytest.mark.parametrize("mode", [Mode.CODE_FORK, Mode.REBUILT_FORK])
    def test_edits_that_changed_nothing_are_named(self, mode):
        fork = ForkPlan(stubs={"used": 1, "idle": 2}, changed_answers=[1, 2])
        report = replay(recording(tool(1), tool(2)), *matched(1), events.Stubbed("used"), mode=mode, fork=fork)
        assert report.warnings == [
            "step 2 was never reached, so setting it changed nothing.",
            "the stub of idle was not used: no call of that name lacked an answer.",
        ]


def test_a_transcript_keeps_every_finding():
    findings = events.Diverged(1, "a"), events.Diverged(None, "b")
    report = replay(trace(chat(1), chat(2)), *findings, *matched(2), mode=Mode.TRANSCRIPT)
    assert (len(report.divergences), report.steps_matched, report.steps_recorded) == (2, 1, 2)
