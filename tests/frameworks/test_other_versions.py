"""A framework that has changed since its hook was written."""


def test_a_hook_that_does_not_fit_says_so_once_and_the_agent_runs_on(project):
    project.write("smolagents/__init__.py", "")
    project.write("smolagents/tools.py", "class RenamedTool: ...")
    project.write("strands/__init__.py", "")
    project.write("strands/tools/__init__.py", "")
    project.write(
        "strands/tools/decorator.py",
        """
        class DecoratedFunctionTool:
            def stream(self, request):
                return request.upper()
        """,
    )
    project.agent("""
        import smolagents.tools
        from strands.tools.decorator import DecoratedFunctionTool

        print([DecoratedFunctionTool().stream(word) for word in ("one", "two")], ask("Hello."))
    """)

    recorded, replayed = project.record(), project.replay()

    warnings = [line for line in recorded.stderr.splitlines() if "does not fit" in line]
    assert len(warnings) == 2 and "smolagents" in warnings[0] and "strands" in warnings[1]
    assert recorded.stdout.startswith("['ONE', 'TWO'] Refund")
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
