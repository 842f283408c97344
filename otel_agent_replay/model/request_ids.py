"""The headers by which services, gateways and providers name a request."""

# Python and DuckDB both read it. It matches a whole name in lower case.
HEADER_PATTERN = r"[a-z0-9_.-]*(?:request|correlation|trace)[-_.]?id|cf-ray|x-amz-cf-id|x-cloud-trace-context"
