"""Whole agents in bash and Go, and what a verdict on them vouches for."""

import json

import pytest

from tests.support import hosts


def reasons(result):
    return " ".join(divergence["reason"] for divergence in result.report["divergences"])


@pytest.mark.slow
def test_a_shell_agent_replays_and_its_edits_are_judged(shell):
    shell.copy("curl_agent.sh", "agent.sh")
    shell.write("effects", "an earlier line\n")
    replayed = shell.round_trip()

    assert shell.step_names() == ["GET /orders/A-1001", "POST /refunds", "chat gpt-4o-mini"]
    assert "cannot see tools, child commands" in replayed.stderr
    assert {effect["name"] for effect in replayed.report["effects"]} == {"POST /refunds", "append effects"}
    assert "sh is not Python" in shell.replay("--isolation", "guard", status=2).stderr

    shell.edit("agent.sh", "set -euo", "# A comment.\nset -euo")
    assert shell.replay().report["verdict"] == "consistent"
    shell.edit("agent.sh", 'echo "refund A-1001', 'echo "refund twice A-1001')
    assert "the change to effects differs" in reasons(shell.replay(status=1))
    shell.edit("agent.sh", 'echo "refund twice', 'echo >"$(mktemp)"; echo "refund')
    assert "cannot be compared" in reasons(shell.replay(status=3))
    shell.edit("agent.sh", 'echo >"$(mktemp)"', "trap 'echo more; exit 4' EXIT")
    assert set(shell.replay(status=1).report["divergences"][0]["actual"]) == {"stdout", "exit_status"}


@pytest.mark.slow
def test_a_go_agent_replays_and_a_stale_binary_does_not_pass(shell):
    shell.copy("go_agent.go", "agent.go")
    shell.build()
    assert shell.round_trip(command=["./agent"]).report["steps_matched"] == 5

    shell.edit("agent.go", "arrived broken", "arrived late")
    assert "./agent has not been built since" in reasons(shell.replay(status=3))
    shell.build()
    assert shell.replay(status=1).report["divergences"][0]["step"] == 1


@pytest.mark.slow
def test_a_script_and_a_fork_work(shell):
    shell.copy("curl_agent.sh", "agent.sh")
    recorded = shell.record()
    shell.script()
    assert shell.replay_script().report["verdict"] == "identical"

    fork = shell.fork("--live-from", "3", "--base-url", f"{shell.provider.url}/v1")
    assert (fork.report["verdict"], fork.report["live_calls"]) == ("forked", 1)
    assert fork.stdout != recorded.stdout
    again = shell.replay("--trace-id", fork.report["fork_trace_id"])
    assert (again.report["verdict"], again.stdout) == ("identical", fork.stdout)


@pytest.mark.slow
def test_a_nonce_is_volatile_and_a_changed_word_beside_it_is_not(shell):
    shell.write("prompt", "Hello")
    shell.script_agent("""
        nonce=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
        ask "$(cat prompt) $nonce" -H "X-Turn: $nonce"
    """)
    shell.record()
    report = shell.replay().report
    assert (report["verdict"], {field["step"] for field in report["volatile"]}) == ("consistent", {1})

    shell.write("prompt", "Howdy")
    shell.replay(status=1)


def test_input_and_a_file_that_the_run_rewrote_come_from_the_recording(shell):
    shell.write("memory.txt", "first")
    shell.env |= {"GREETING": "Good morning", "SHOP_API_KEY": "sk-live-8c1f0b7d2e9a4c6f"}
    shell.script_agent("""
        read -r name
        ask "$GREETING, $name: $(cat memory.txt)" -H "Authorization: Bearer $SHOP_API_KEY"
        echo second >memory.txt
        echo "I asked $PROVIDER_URL with $SHOP_API_KEY" >&2
        echo "I asked $PROVIDER_URL"
        grep -rl "PRIVATE KEY" "$(dirname "$SSL_CERT_FILE")" .otr/spool >&2 || true
    """)
    recorded = shell.record(stdin="Zoë\n")
    assert recorded.stderr.count("\n") == 2
    stored = b"".join(file.read_bytes() for file in shell.store.rglob("*") if file.is_file())
    assert b"Good morning" in stored and b"8c1f0b7d2e9a4c6f" not in stored

    del shell.env["GREETING"], shell.env["SHOP_API_KEY"]
    replayed = shell.replay()
    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")


@pytest.mark.slow
def test_streams_failures_and_concurrent_calls_replay(shell):
    shell.script_agent("""
        ask Hi
        curl -sN -m 1 "$PROVIDER_URL/events" || echo "gave up reading: $?"
        curl -s -m 0.7 "$PROVIDER_URL/slow/5/random" || echo "gave up waiting: $?"
        curl -s "$PROVIDER_URL/cut/random" >/dev/null || echo "cut: $?"
        curl -s "$CLOSED_URL/random" || echo "no server"
        curl -sL "$PROVIDER_URL/redirect/307/random"
        head -c 2000000 /dev/zero | curl -s --compressed --data-binary @- "$PROVIDER_URL/upload"
        for seconds in 1 0.3; do
          body='{"model": "m", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
          curl -s "$PROVIDER_URL/slow/$seconds/v1/chat/completions" --json "$body" -o /dev/null -w "after $seconds\\n" &
        done
        wait
    """)
    shell.env["CLOSED_URL"] = "http://127.0.0.1:1"
    printed = shell.round_trip().stdout

    assert "data:" in printed.partition("gave up reading: 28")[0]  # The server sends nothing more for 30 s.
    assert "gave up waiting: 28" in printed and "cut: 18" in printed and "no server" in printed
    shell.script()
    assert shell.replay_script().stdout == printed


def test_nothing_through_the_proxy_is_no_exact_run(shell):
    shell.script_agent("echo quiet; exit 7")
    recorded = shell.record(status=7)

    assert (recorded.stdout, "nothing came through the proxy" in recorded.stderr) == ("quiet\n", True)
    assert shell.show()["fidelity"] == "missing"
    assert "nothing came through" in json.dumps(shell.replay(status=3).report)


def test_without_overlays_the_agent_writes_to_a_copy(shell, landlock):
    shell.write("notes/memory.txt", "first")
    shell.env["OUTBOX"] = str(shell.folder.parent / "outbox")
    shell.script_agent("""
        ask "$(cat notes/memory.txt) in $PWD" >"$(mktemp)"
        echo second >notes/memory.txt
        echo paid | tee -a "$EFFECTS_FILE" "$OUTBOX"
    """)
    shell.record()
    in_container = {"preexec_fn": hosts.without_namespaces}

    assert shell.replay(**in_container).report["verdict"] == "identical"
    shell.edit("agent.sh", "echo second", "echo a third one")
    assert "notes/memory.txt differs" in reasons(shell.replay(status=1, **in_container))
    assert (shell.folder.parent / "outbox").read_text() == "paid\n"


def test_secrets_that_the_agent_loads_by_itself_are_redacted(shell):
    secrets = "Zq9aaaa1111bbbb2222", "Zq9dbpass7788", "Zq9fromVault5566"
    shell.write(".env", f"SHOP_TOKEN={secrets[0]}\n")
    shell.write("settings.yaml", f"password: {secrets[1]}\n")
    (shell.folder.parent / "vault").write_text(secrets[2])
    shell.script_agent("""
        . ./.env
        export OTHER_TOKEN=$(cat ../vault)
        ask "Hello $(cut -d' ' -f2 settings.yaml) and $OTHER_TOKEN" -H "X-Shop: $SHOP_TOKEN"
        curl -fsS "$PROVIDER_URL/orders/A-1001?k=$SHOP_TOKEN"
        echo "$SHOP_TOKEN" | tee result.txt
    """)
    shell.record()
    stored = b"".join(path.read_bytes() for path in (shell.folder / ".otr").rglob("*") if path.is_file())
    report = shell.replay().report

    assert b"x-shop" in stored
    assert report["verdict"] == "identical"
    assert not [secret for secret in secrets if secret.encode() in stored or secret in json.dumps(report)]
    shell.edit("agent.sh", "X-Shop: $SHOP_TOKEN", "X-Shop: $OTHER_TOKEN")
    assert shell.replay(status=1).report["divergences"][0]["step"] == 1
