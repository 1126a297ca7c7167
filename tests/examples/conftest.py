"""A scripted model behind Anthropic's Messages API on a loopback server, for the real SDK."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Messages(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        step = self.server.steps.pop(0) if self.server.steps else None
        if step is None:
            error = {"type": "invalid_request_error", "message": "The script is over."}
            self.answer(400, "application/json", json.dumps({"type": "error", "error": error}))
            return
        number = len(self.server.requests)
        blocks = [{"type": "text", "text": step}]
        if not isinstance(step, str):
            blocks = [
                {"type": "tool_use", "id": f"t{number}_{index}", "name": name, "input": arguments}
                for index, (name, arguments) in enumerate(step)
            ]
        message = {
            "id": f"m{number}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": blocks,
            "stop_reason": "end_turn" if isinstance(step, str) else "tool_use",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        if not request.get("stream"):
            self.answer(200, "application/json", json.dumps(message))
            return
        events = [{"type": "message_start", "message": message | {"content": []}}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            if "input" in block:
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                block["input"] = {}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": message["stop_reason"]}
        events.append({"type": "message_delta", "delta": delta, "usage": message["usage"]})
        events.append({"type": "message_stop"})
        lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
        self.answer(200, "text/event-stream", "".join(lines))

    def answer(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class ScriptedAnthropic(ThreadingHTTPServer):
    """Each of `steps` is the model's text, or a list of (name, arguments) calls."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Messages)
        self.steps, self.requests = [], []

    def environment(self):
        """For a program whose SDK should talk to this server and no other."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ANTHROPIC_")}
        return inherited | {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "ANTHROPIC_API_KEY": "unused",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "no_proxy": "127.0.0.1",
        }


@pytest.fixture
def anthropic_model():
    with ScriptedAnthropic() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
