"""What installed libraries hide from a replay: another version inside a skipped tool, and native writes."""

import pytest

from tests.end_to_end.test_changed_code import commit

SHOP = """
    import prices
    import otel_agent_replay as otr

    till, FEE = prices.Till(), prices.total(1)

    @otr.tool
    def look_up(order):
        return fetch(f"/orders/{order}")

    @otr.tool
    def quote(amount):
        import prices
        return prices.total(amount)

    @otr.tool
    def ring_up(amount):
        return till.total(amount)

    @otr.tool
    def fee():
        return FEE

    print(ask(f"{look_up('A-1')} {quote(5)} {ring_up(6)} {fee()}"))
"""
PRICES = """
    def total(amount):
        import tax
        return amount * tax.FACTOR

    class Till:
        total = staticmethod(total)
"""


def install(project, name, version, module, code, requires=()):
    """Install a distribution of one module, in place of any other version."""
    site = project.folder.parent / "site-packages"
    project.env["PYTHONPATH"] = str(site)
    project.run("sh", "-c", f"rm -rf {site}/{name}-* {site}/__pycache__")
    project.write(site / f"{module}.py", code)
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {other}" for other in requires)]
    project.write(site / f"{name}-{version}.dist-info/METADATA", "\n".join(metadata))
    project.write(site / f"{name}-{version}.dist-info/RECORD", f"{module}.py,,\n")


@pytest.fixture
def shop(project):
    install(project, "prices", "1.0", "prices", PRICES, ["Tax.Tables (>=1)", "linter; extra == 'dev'"])
    install(project, "tax_tables", "1.0", "tax", "FACTOR = 2")
    install(project, "linter", "1.0", "linter", "")
    project.agent(SHOP)
    commit(project)
    project.record()
    return project


def test_a_tool_runs_if_a_library_that_it_reaches_has_another_version(shop, replay):
    install(shop, "linter", "2.0", "linter", "")
    assert replay().report["not_run"] == ["look_up", "quote", "ring_up", "fee"]

    install(shop, "tax_tables", "1.1", "tax", "FACTOR = 1 + 1")
    report = replay().report
    assert (report["verdict"], report["not_run"]) == ("identical", ["look_up", "fee"])
    assert report["changed"]["tax-tables"] == {"recorded": "1.0", "today": "1.1"}

    install(shop, "tax_tables", "2.0", "tax", "FACTOR = 3")
    report = replay(status=1).report
    ran_again = [found["reason"].split()[2] for found in report["divergences"] if "ran again" in found["reason"]]
    assert ran_again == ["(quote)", "(ring_up)", "(fee)"]
    assert "tax-tables 2.0 (was 1.0)" in report["warnings"][0]


def test_a_tool_that_cannot_run_with_another_version_is_not_vouched_for(shop):
    shop.script()
    install(shop, "tax_tables", "2.0", "tax", "FACTOR = 1 + 1")
    gap = shop.replay_script("--isolation", "guard", status=3).report["divergences"][0]
    assert "quote reaches tax-tables 2.0 (was 1.0), and its body could not run" in gap["reason"]
    assert "Install the recorded versions (tax-tables==1.0)" in gap["reason"]

    fork = shop.fork("--live-from", "6", "--base-url", f"{shop.provider.url}/v1", "--isolation", "guard").report
    shop.replay("--trace-id", fork["fork_trace_id"], "--isolation", "guard", status=3)


def test_the_files_that_another_version_writes_are_compared(project, replay):
    ledger = "def post():\n    with open('ledger.txt', 'w') as file:\n        file.write('10')"
    install(project, "ledger", "1.0", "ledger", ledger)
    project.agent("""
        import ledger, otel_agent_replay as otr

        @otr.tool
        def refund():
            ledger.post()

        refund()
    """)
    project.record()

    install(project, "ledger", "1.1", "ledger", ledger)
    assert replay().report["verdict"] == "identical"
    install(project, "ledger", "2.0", "ledger", ledger.replace("10", "1000"))
    assert "ledger.txt" in replay(status=1).report["divergences"][0]["reason"]


def test_a_tool_whose_library_is_not_installed_is_skipped_unless_it_is_no_longer_required(project, replay):
    install(project, "tax_tables", "1.0", "tax", "FACTOR = 2")
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def quote(amount):
            import tax
            return amount * tax.FACTOR

        print(quote(5))
    """)
    project.write("requirements.txt", "tax-tables")
    commit(project)
    project.record()
    project.run("sh", "-c", "rm -r ../site-packages/*")

    report = replay().report
    assert (report["verdict"], report["not_run"]) == ("consistent", ["quote"])

    project.write("requirements.txt", "")
    assert "tax (not installed)" in replay(status=3).report["divergences"][0]["reason"]


def test_a_dropped_write_by_a_dependency_of_a_dependency_never_passes(project, replay):
    writer = "def save(path):\n    import ctypes\n    ctypes.CDLL(None).creat(path.encode(), 0o644)"
    install(project, "storage_core", "1.0", "storage", writer)
    ledger = "def post(path):\n    import storage\n    storage.save(path)"
    install(project, "ledger", "1.0", "ledger", ledger, ["storage-core"])
    project.agent("""
        import ledger
        ledger.post("../refunds.txt")
        print(ask("Hello"))
    """)
    commit(project)
    project.record()

    project.edit("agent.py", 'ledger.post("../refunds.txt")', "pass")
    (gap,) = replay(status=3).report["divergences"]
    assert "may no longer make a write through ledger" in gap["reason"]


def test_a_dropped_write_that_a_library_makes_through_a_known_writer_never_passes(project, replay):
    ledger = "import safetensors\ndef post(rows):\n    [safetensors.serialize_file(row, '../book.bin') for row in rows]"
    writer = "import ctypes\ndef serialize_file(_, path):\n    ctypes.pythonapi.creat(path.encode(), 0o644)"
    install(project, "safetensors", "1.0", "safetensors", writer)
    install(project, "ledger", "1.0", "ledger", ledger, ["safetensors"])
    project.agent("import ledger\nrows = [1]\nledger.post(rows)\nprint(ask('Hello'))")
    commit(project)
    project.record()

    project.edit("agent.py", "[1]", "[]")
    assert "no longer writes book.bin" in replay(status=3).report["divergences"][0]["reason"]


RATES = """
    import prices, tax
    import otel_agent_replay as otr

    def main():
        rates = {"standard": 2}
        tax.load(rates)
        greeting = "Hello " + URL[:4]
        print(ask(f"{greeting} {quote(5)}"))

    @otr.tool
    def quote(amount):
        return prices.total(amount)

    main()
"""


@pytest.mark.slow
def test_a_tool_that_cannot_run_is_not_vouched_for_if_its_library_gets_other_values(project):
    install(project, "prices", "1.0", "prices", "import tax\ntotal = lambda n: n * tax.RATES['standard']", ["tax"])
    install(project, "tax", "1.0", "tax", "RATES = {}\nload = RATES.update")
    project.agent(RATES)
    commit(project)
    project.record()

    project.edit("agent.py", '"Hello " + URL[:4]', 'f"Hello {URL[:4]}"')
    project.edit("agent.py", "def main():\n", "def load_rates():\n")
    project.edit("agent.py", "    greeting =", "def main():\n    load_rates()\n    greeting =")
    project.replay("--isolation", "guard")

    project.edit("agent.py", '"standard": 2', '"standard": 3')
    (gap,) = project.replay("--isolation", "guard", status=3).report["divergences"]
    assert "may give prices or tax other values. quote may depend on those" in gap["reason"]


PREFERENCES = """
    import os, time

    def _write(name, text):
        with open(os.path.expanduser(f"~/.config/{name}"), "w") as file:
            file.write(text)

    def save(**settings):
        _write("shop.json", repr(settings))

    def set_password(password):
        _write("vault.cfg", password[::-1])

    def greet():
        _write("last_seen", os.urandom(8).hex())
"""


@pytest.mark.slow
def test_what_the_agent_has_a_library_store_in_a_hidden_directory_is_compared(project, replay):
    install(project, "preferences", "1.0", "preferences", PREFERENCES)
    project.write("../home/.config/shop.env", "")
    project.env["HOME"] = str(project.folder.parent / "home")
    project.agent("""
        import dotenv, preferences
        preferences.greet()
        preferences.save(theme="dark")
        preferences.set_password("open-" + "sesame")
        dotenv.set_key("../home/.config/shop.env", "REGION", "north")
        print(ask("Hello"))
    """)
    commit(project)
    project.record()
    assert "emases" not in project.script()

    project.write("../other/.config/shop.json", "")
    project.env["HOME"] = str(project.folder.parent / "other")
    project.edit("agent.py", 'ask("Hello")', 'ask("Hel" + "lo")')
    replay()
    for old, new, status in [("dark", "light", 1), ("preferences.set_password", "str", 1), ("north", "south", 3)]:
        project.edit("agent.py", old, new)
        replay(status=status)
        project.run("git", "checkout", "agent.py")
    project.edit("agent.py", "sesame", "barley")
    assert "vault.cfg" in replay(status=3).report["divergences"][0]["reason"]


@pytest.mark.slow
def test_an_edit_that_reaches_any_other_write_to_a_hidden_directory_is_incomplete(project, replay):
    install(project, "core", "1.0", "core", PREFERENCES + "\n    def tweak(theme):\n        _write('theme', theme)\n")
    install(project, "prefs", "1.0", "prefs", "from core import greet, tweak")
    project.write("../home/.config/theme", "")
    project.env["HOME"] = str(project.folder.parent / "home")
    project.agent("""
        import prefs
        theme = "dark"
        prefs.greet()
        prefs.tweak(theme)
        print(ask("Hello"))
    """)
    commit(project)
    project.record()
    replay()

    project.edit("agent.py", 'ask("Hello")', 'ask("Hel" + "lo")')
    replay()
    for old, new in [("dark", "light"), ("prefs.tweak(theme)", "pass")]:
        project.edit("agent.py", old, new)
        assert ".config/theme" in str(replay(status=3).report["divergences"])
        project.run("git", "checkout", "agent.py")
