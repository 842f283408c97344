"""What a run's recording says of the WebSocket connections of other runs, none of which is open in a replay."""

# The source of a read, and its sites: some were open during the run, and the run sent on one.
OTHER_CONNECTIONS = "other connections"
WERE_OPEN, WERE_SENT_TO = "open", "sent to"
