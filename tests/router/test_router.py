"""The routing table, without sockets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentkit.router import Output, Router


def heard(outputs):
    return [(to, json.loads(output.text)) for output in outputs for to in output.to]


@pytest.fixture
def router():
    router = Router()
    for connection in "abc":
        router.connect(connection)
    return router


def say(router, connection, **frame):
    return heard(router.receive(connection, json.dumps(frame)))


def code(router, frame):
    ((to, answer),) = heard(router.receive("a", frame))
    assert (to, answer["type"]) == ("a", "error")
    assert answer["message"]
    assert "target_id" not in answer
    return answer["code"]


def test_ids_count_up_and_are_not_reused():
    router = Router()
    assert router.connect(1) == [Output((1,), '{"type": "registered", "agent_id": "Agent-001"}')]
    router.disconnect(1)
    ids = [heard(router.connect(n))[0][1]["agent_id"] for n in range(1000)]
    assert (ids[0], ids[-1]) == ("Agent-002", "Agent-1001")


@pytest.mark.parametrize(
    "frame",
    [
        '{"target_id": "Agent-002", "event": "ping", "payload": {}}',
        ' {\n"n":1.10e999,"x":1,"x":2,\t"target_id" :"Agent-002","é":"\\u00e9\\u005f😀\\ud800"} ',
        '{"target_id":"Agent-002","type":"join","room":"#x","id":{"a":[]}}',
        '{"target_id":"Agent-002","from_id":"Agent-001","payload":{"from_id":"x","FROM_ID":1}}',
        '{"target_id":"Agent-002","payload":"\\"from\\u005fid\\": \\\\u0061"}',
        '{"target_id":"Agent-002","p":"' + '[{\\"\\\\' * 500 + '"}',
        '{"target_id":"Agent-002","p":' + "[" * 63 + "]" * 63 + ',"q":[' + "[]," * 99 + "0]}",
    ],
)
def test_a_frame_is_forwarded_as_it_came(router, frame):
    assert router.receive("a", frame) == [Output(("b",), frame)]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (b'{"target_id": "Agent-002"}', "binary_frame"),
        ("", "bad_json"),
        ("{'target_id': 1}", "bad_json"),
        ('{"target_id": "Agent-002"}{"type": "error"}', "bad_json"),
        ('{"target_id": "Agent-002", "n": NaN}', "bad_json"),
        ('{"target_id": "Agent-002", "n": ' + "9" * 5000 + "}", "bad_json"),
        ('[["target_id", "Agent-002"]]', "not_object"),
        ("null", "not_object"),
        ("{}", "missing_target"),
        ('{"type": ["join"]}', "missing_target"),
        ('{"type": "registered", "agent_id": "x"}', "missing_target"),
        ('{"target_id": null, "type": "list"}', "missing_target"),
        ('{"target_id": ["Agent-002"]}', "missing_target"),
        ('{"target_id": "Agent-009"}', "unknown_target"),
        ('{"target_id": "#empty"}', "unknown_target"),
        ('{"target_id": "\\ud800"}', "unknown_target"),
        ('{"target_id": "Agent-002", "from_id": "Agent-003"}', "wrong_sender"),
        ('{"target_id": "Agent-002", "from_id": null}', "wrong_sender"),
        ('{"type": "join", "room": "Agent-002"}', "bad_room"),
        ('{"type": "join", "room": "#a\\n"}', "bad_room"),
        ('{"type": "leave"}', "bad_room"),
        ("[" * 1_000_000, "too_deep"),
        ('{"target_id":"Agent-002","p":' + "[" * 64 + "]" * 64 + "}", "too_deep"),
        ('{"target_id":"Agent-002","s":"\\\\","p":' + "[" * 64 + "]" * 64 + "}", "too_deep"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_bad_frame_is_refused_and_its_sender_lives_on(router, frame, expected):
    assert code(router, frame) == expected
    assert say(router, "a", target_id="Agent-002")[0][0] == "b"


@pytest.mark.parametrize(
    "fields",
    [
        '"from_id":"Agent-003","from_id":"Agent-001"',
        '"from_id":"Agent-001","from_id":"Agent-003"',
        '"from\\u005fid":"Agent-003","from_id":"Agent-001"',
        '"\\u0066rom_id":"Agent-001"',
        '"target_id":"Agent-003"',
        '"From_ID":"Agent-003"',
        '"from_ıd":"Agent-003"',
        '"FROM_İD":"Agent-003"',
        '"from_id\\u0000x":"Agent-003"',
        '"from_id\\ud800":"Agent-003"',
        '"TARGET_ID":null',
        '"__proto__":{"from_id":"Agent-003"}',
    ],
)
def test_a_frame_that_parsers_could_read_differently_is_refused(router, fields):
    assert code(router, f'{{"target_id":"Agent-002",{fields}}}') == "ambiguous_key"


def test_an_escaped_target_cannot_pass_for_the_routers_own_frame(router):
    assert code(router, '{"target\\u005Fid":"Agent-002","type":"error"}') == "ambiguous_key"


KEYS = st.sampled_from(["from_id", "target_id", "FROM_ID", "from\\u005fid", "t\\u0061rget_id", "x"])


@given(st.lists(st.tuples(KEYS, st.sampled_from(["Agent-001", "Agent-002", "*"])), max_size=4))
def test_whatever_is_forwarded_names_only_its_true_sender(pairs):
    router = Router()
    router.connect("a"), router.connect("b")
    frame = "{" + ",".join(f'"{key}":"{value}"' for key, value in pairs) + "}"
    (output,) = router.receive("a", frame)
    if "b" in output.to:
        routing = sorted(pair for pair in pairs if pair[0] != "x")
        assert routing[:-1] in ([], [("from_id", "Agent-001")])
        assert routing[-1][0] == "target_id"


@given(st.text() | st.binary() | st.text('{}[]":,\\u0atrge_id'))
def test_any_junk_gets_one_error(frame):
    router = Router()
    router.connect("a")
    assert code(router, frame)


def test_answers_name_the_frame_that_they_answer(router):
    assert say(router, "a", type="ping", id="7") == [("a", {"type": "ok", "reply_to": "7"})]
    assert say(router, "a", target_id="nobody", id="8")[0][1]["reply_to"] == "8"
    assert say(router, "a", type="ping", id="x" * 129) == [("a", {"type": "ok"})]


def test_a_closed_connection_leaves_the_table(router):
    router.disconnect("b")
    assert code(router, '{"target_id": "Agent-002"}') == "unknown_target"
    assert router.receive("b", '{"target_id": "Agent-001"}') == router.disconnect("b") == []


def test_a_room_reaches_its_other_members_and_star_reaches_everyone_else(router):
    for connection in "abb":
        say(router, connection, type="join", room="#x")
    assert [to for to, _ in say(router, "a", target_id="#x")] == ["b"]
    assert [to for to, _ in say(router, "c", target_id="#x")] == ["a", "b"]
    assert [to for to, _ in say(router, "a", target_id="*")] == ["b", "c"]
    assert say(router, "c", type="list", room="#x") == [
        ("c", {"type": "peers", "room": "#x", "agents": ["Agent-001", "Agent-002"]})
    ]
    assert len(say(router, "c", type="list")[0][1]["agents"]) == 3


def test_members_hear_who_comes_and_goes(router):
    def notice(kind, room, number):
        return ("a", {"type": kind, "room": room, "agent_id": f"Agent-00{number}"})

    say(router, "a", type="join", room="#x")
    assert say(router, "b", type="join", room="#x")[1:] == [notice("joined", "#x", 2)]
    assert say(router, "b", type="leave", room="#x")[1:] == [notice("left", "#x", 2)]
    assert say(router, "b", type="leave", room="#x")[1:] == []
    assert heard(router.disconnect("b")) == []
    say(router, "a", type="join", room="*")
    say(router, "c", type="join", room="#x")
    assert heard(router.connect("d"))[1:] == [notice("joined", "*", 4)]
    assert heard(router.disconnect("c")) == [notice("left", "#x", 3), notice("left", "*", 3)]


def test_an_agent_joins_at_most_a_hundred_rooms(router):
    for n in range(100):
        assert say(router, "a", type="join", room=f"#{n}") == [("a", {"type": "ok"})]
    assert code(router, '{"type": "join", "room": "#more"}') == "too_many_rooms"


@pytest.mark.parametrize(
    "name", ["Agent-009", "agent-1", "*", "#x", "Router", "", "a b", "a\n", "аna", "x" * 65]
)
def test_a_name_cannot_look_like_another_kind_of_address(router, refused, name):
    with refused("bad_name"):
        router.connect("d", name=name)


@pytest.mark.parametrize(("held", "offered"), [("k", "other"), ("k", None), (None, "k"), ("", "")])
def test_a_name_in_use_is_refused_without_its_token(router, refused, held, offered):
    router.connect("old", name="ana", name_token=held)
    with refused("name_in_use"):
        router.connect("new", name="ana", name_token=offered)
    assert say(router, "a", target_id="ana")[0][0] == "old"


def test_the_new_connection_stays_when_the_old_one_closes_late(router):
    router.connect("old", name="ana", name_token="k")
    farewell, welcome = router.connect("new", name="ana", name_token="k")
    assert (farewell.to, farewell.close, welcome.to) == (("old",), True, ("new",))
    assert say(router, "old", target_id="Agent-001", from_id="ana") == []
    router.disconnect("old")
    assert say(router, "a", target_id="ana")[0][0] == "new"


def test_tokens_let_in_and_own_names(refused):
    router = Router(tokens=["shared"], names={"ana": "hers"}, max_connections=2)
    for token in (None, "", "share", "shared ", "é\ud800"):
        with refused("unauthorized"):
            router.connect(0, token=token)
    for name in ("ana", "ANA"):
        with refused("name_reserved"):
            router.connect(0, name=name, token="shared")
    router.connect(1, name="bo", token="shared")
    with refused("name_in_use"):
        router.connect(0, name="bo", token="shared")
    router.connect(2, name="ana", token="hers")
    with refused("full"):
        router.connect(0, token="shared")
    assert router.connect(3, name="ana", token="hers")[0].close


@pytest.mark.parametrize("tokens", [[""], ["two words"], {"ana": "hers"}, [None]])
def test_a_token_that_cannot_work_is_refused_unquoted(refused, tokens):
    with refused("bad_token") as caught:
        Router(tokens=tokens)
    assert "words" not in str(caught.value)
