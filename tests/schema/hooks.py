"""What schemathesis must know beside the description: its string formats, JSON lines, and the rules that no schema can state."""

import base64
import json

import schemathesis
from hypothesis import strategies
from schemathesis.openapi.checks import RejectedPositiveData, UseAfterFree

UNSTATED = (
    "over the limit of 512 bytes",  # a schema counts characters
    "the key in the body is not the key in the path",
    "there is no activity",
    "growing distances",
    "is later than until",
)


def cursor(head):
    parts = strategies.tuples(head, strategies.text("abcé", min_size=1, max_size=9))
    return parts.map(lambda pair: base64.urlsafe_b64encode(pair[0] + pair[1].encode()).decode().rstrip("="))


schemathesis.openapi.format("cursor", cursor(strategies.binary(min_size=8, max_size=8)))
schemathesis.openapi.format("nearby-cursor", cursor(strategies.integers(0, 2**64 - 1).map(lambda time: b"\1%016x" % time)))
schemathesis.openapi.format("time-zone", strategies.sampled_from(["UTC", "Europe/Berlin", "Pacific/Apia"]))
schemathesis.openapi.format("rings", strategies.sampled_from(["1", "0.5,2", "2,1", "1,2,5,100"]))


@schemathesis.serializer("application/x-ndjson")
def lines(_context, value):
    return json.dumps(value).encode() + b"\n"


@schemathesis.hook
def filter_failure(_context, failure, case, response):
    # A list is there whether or not its owner is: sub-events may come before their parent, and timelines need no creating.
    if isinstance(failure, UseAfterFree):
        return case.path.endswith(("{key}", "{source}"))
    return not (isinstance(failure, RejectedPositiveData) and any(rule in response.text for rule in UNSTATED))
