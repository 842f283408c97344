"""The files through which the sandbox's supervisor and a replay communicate. They are in the replay's directory."""

# The operations that were refused, as NUL-terminated `KIND TARGET` entries.
REFUSALS = "refusals"
# Two more kinds of entry. Native code changed a file in an overlay, or sought a server that it may not need.
DISCARDED, SOUGHT = "discarded", "sought"
# Lines of `PROTOCOL PORT OURS`, from the proxy. What is sent to PORT on any host goes to OURS on loopback.
# The port 0 stands for any other to which a socket is connected.
REDIRECTS = "redirects"
# A path that starts with this is changed by otr itself, or by Python under the guard, and not by native code.
GUARDED = "/././."
