from otel_agent_replay.cli import main

main(prog_name="otr")
