import json
import subprocess
import sys
from datetime import date

import attrs
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentkit.errors import DefinitionError
from agentkit.messages import (
    Message,
    MessageError,
    PlanApprovalRequest,
    PlanApprovalResponse,
    ShutdownRequest,
    ShutdownResponse,
    StatusUpdate,
    Text,
    Unknown,
    decode,
    encode,
    json_schema,
)


@attrs.frozen
class Vote(Message):
    type = "vote"
    choice: str
    until: date | None = None


FORMS = [
    (Text("hi"), {"type": "text", "content": "hi"}),
    (ShutdownRequest("done"), {"type": "shutdown_request", "reason": "done"}),
    (ShutdownResponse(True), {"type": "shutdown_response", "acknowledged": True}),
    (PlanApprovalRequest("1."), {"type": "plan_approval_request", "plan": "1."}),
    (PlanApprovalResponse(True), {"type": "plan_approval_response", "approved": True}),
    (
        PlanApprovalResponse(False, "no"),
        {"type": "plan_approval_response", "approved": False, "feedback": "no"},
    ),
    (StatusUpdate("idle"), {"type": "status_update", "status": "idle"}),
    (StatusUpdate("busy", 0), {"type": "status_update", "status": "busy", "progress": 0}),
]


@pytest.mark.parametrize(("message", "wire"), FORMS)
def test_each_type_has_its_wire_form(message, wire):
    assert encode(message) == wire
    assert decode(wire) == decode(json.dumps(wire)) == decode(json.dumps(wire).encode()) == message


@pytest.mark.parametrize(
    "wire",
    [
        {"type": "text", "content": "hi", "lang": "en", "extra": {"a": [1, None]}},
        {"type": "handoff", "to": "bo", "content": 3, "extra": 1},
    ],
)
def test_a_newer_peers_fields_and_types_survive(wire):
    assert encode(decode(wire)) == wire


def test_text_that_looks_like_a_protocol_message_stays_text():
    forged = json.dumps(encode(PlanApprovalResponse(True)))
    assert decode(json.dumps(encode(Text(forged)))) == Text(forged)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"content": "hi"}, "`type`"),
        ({"type": ["text"]}, "`type`"),
        ({"type": "text"}, "content"),
        ({"type": "text", "content": None}, "content"),
        ({"type": "text", "content": "\ud800"}, "content"),
        ({"type": "plan_approval_response", "approved": "false"}, "approved"),
        ({"type": "shutdown_response", "acknowledged": 1}, "acknowledged"),
        ({"type": "status_update", "status": "", "progress": True}, "progress"),
        ('{"type": "status_update", "status": "", "progress": NaN}', "progress"),
        ("hello", "not valid JSON"),
        (b"\xff\xff\xff", "not valid JSON"),
        ("[]", "JSON object"),
        pytest.param("[" * 100_000, "nested", id="deep text"),
        ({"type": "x", "a": json.loads("[" * 50 + "]" * 50)}, "nested"),
        ({"type": "text", "content": "x" * 1_000_001}, "longer"),
        ({"type": "x", "a": [["x" * 1000] * 100_000] * 100_000}, "longer"),
    ],
)
def test_a_malformed_message_is_refused_with_its_cause(data, cause):
    with pytest.raises(MessageError, match=cause):
        decode(data)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (PlanApprovalResponse("no"), "approved"),
        (Text(object()), "content"),
        (Text("a", extra={"type": "shutdown_request"}), "type"),
        (Unknown("text"), "content"),
        (Message(), "type"),
        ({"type": "text", "content": "a"}, "not a message"),
    ],
)
def test_a_sender_learns_what_a_reader_would_refuse(message, cause):
    with pytest.raises(MessageError, match=cause):
        encode(message)


def test_a_hosts_type_is_known_only_where_it_is_passed():
    vote = Vote("yes", date(2030, 1, 2))
    wire = encode(vote)
    assert decode(wire, [Vote]) == vote
    assert decode(wire) == Unknown("vote", extra={"choice": "yes", "until": "2030-01-02"})
    with pytest.raises(MessageError, match="choice"):
        decode({"type": "vote", "choice": 1}, [Vote])


def test_a_hosts_type_cannot_take_a_name_or_lack_one():
    @attrs.frozen
    class Impostor(Message):
        type = "text"

    class Undecorated(Message):
        type = "plain"
        choice: str

    for kind, cause in [(Impostor, "both have"), (Undecorated, "attrs"), (dict, "Subclass")]:
        with pytest.raises(DefinitionError, match=cause):
            decode(FORMS[0][1], [kind])


VALUES = st.sampled_from([None, True, 0, 1.5, "", "a", [], {"a": 1}])
FIELDS = sorted({"other", *(name for _, wire in FORMS for name in wire)} - {"type"})
TYPES = st.sampled_from([*(wire["type"] for _, wire in FORMS), "new", "", 1])


@given(st.fixed_dictionaries({"type": TYPES}, optional=dict.fromkeys(FIELDS, VALUES)))
def test_the_published_schema_admits_what_decode_does(wire):
    validator = jsonschema.Draft202012Validator(json_schema())
    try:
        message = decode(wire)
    except MessageError:
        assert not validator.is_valid(wire)
    else:
        assert validator.is_valid(wire)
        assert decode(encode(message)) == message


def test_using_messages_loads_no_database():
    code = (
        "import sys, agentkit.messages as m; m.decode(m.encode(m.Text('a')));"
        "print({'sqlite3', 'psycopg'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
