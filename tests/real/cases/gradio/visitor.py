import sys

from gradio_client import Client

client = Client(sys.argv[1], analytics_enabled=False)
for message in ("Note that I must buy milk.", "Note it once more."):
    print(client.predict(message, api_name="/answer"))
