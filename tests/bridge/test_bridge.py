"""The bridge between a Node agent and the recorder or the player."""


def test_concurrent_answers_come_in_their_recorded_order(node):
    node.agent("""
        await Promise.all([...Array(8).keys()].map(async (number) => console.log(number, await get("/jitter/random"))));
        console.log(await ask("Hello"));
    """)

    assert "9 of 9 steps matched" in node.round_trip().stderr


def test_an_edited_prompt_diverges_and_a_fork_goes_on(node):
    node.agent('console.log(await get("/random"), await ask("Hello"));')
    node.record()
    node.edit("agent.mjs", "Hello", "Goodbye")

    assert "Goodbye" in node.replay(status=1).stderr
    assert node.fork("--live-from", "2", "--base-url", f"{node.provider.url}/v1").report["verdict"] == "forked"


def test_effects_of_sequential_code_keep_their_order(node):
    first, second = 'await get("/refunds", { amount: 1 });', 'await get("/upload", { note: "sent" });'
    node.agent(f"{first}\n{second}")
    node.record()
    node.agent(f"{second}\n{first}")

    assert node.replay(status=1).report["verdict"] == "diverged"


def test_a_script_replays(node):
    node.agent('console.log(await ask("Hello"));')

    def replay_script():
        node.script()
        return node.replay_script()

    node.round_trip(replay=replay_script)
