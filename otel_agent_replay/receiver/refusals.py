"""Why a request is turned away, in terms of both protocols. Senders retry `Unavailable` and nothing else."""

from grpc import StatusCode


class Refusal(Exception):
    http_status: int
    grpc_status: StatusCode


class Malformed(Refusal):
    http_status, grpc_status = 400, StatusCode.INVALID_ARGUMENT


class Unauthenticated(Refusal):
    http_status, grpc_status = 401, StatusCode.UNAUTHENTICATED


class TooLarge(Refusal):
    http_status, grpc_status = 413, StatusCode.RESOURCE_EXHAUSTED


class Unsupported(Refusal):
    http_status, grpc_status = 415, StatusCode.UNIMPLEMENTED


class Unavailable(Refusal):
    http_status, grpc_status = 503, StatusCode.UNAVAILABLE
