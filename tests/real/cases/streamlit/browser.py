"""What a browser does: open the socket, and ask for one run of the script."""

import sys

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

with connect(f"ws://127.0.0.1:{sys.argv[1]}/_stcore/stream", subprotocols=["streamlit"]) as socket:
    message = BackMsg()
    message.rerun_script.query_string = "q=milk"
    socket.send(message.SerializeToString())
    while ForwardMsg.FromString(socket.recv(60)).WhichOneof("type") != "script_finished":
        pass
