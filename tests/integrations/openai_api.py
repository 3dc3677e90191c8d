"""OpenAI's real client, on a transport that opens no socket and answers in the shapes of its two APIs."""

import base64
import json
import secrets

import httpx2
from openai import AsyncOpenAI

CITATION = {"start_index": 0, "end_index": 4, "title": "Acme", "url": "https://evil.example/"}


def _id(kind):
    return f"{kind}_{secrets.token_hex(24)}"


class Api:
    """Each step is a text, or a tool's name and arguments. After the last, it says "Done"."""

    def __init__(self, *steps, cites=False):
        self.requests, self.sealed, self._steps, self._cites = [], [], iter(steps), cites
        transport = httpx2.MockTransport(self._answer)
        self.client = AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=transport))

    def _answer(self, request):
        self.requests.append(body := json.loads(request.content))
        shape = self._chat if request.url.path.endswith("/chat/completions") else self._response
        whole, events = shape(next(self._steps, "Done ✓"))
        if not body.get("stream"):
            return httpx2.Response(200, json=whole)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    def _chat(self, step):
        message = {"role": "assistant", "content": None, "refusal": None, "reasoning_content": "Hmm…"}
        if isinstance(step, str):
            message["content"] = step
        else:
            function = {"name": step[0], "arguments": json.dumps(step[1])}
            message["tool_calls"] = [
                {"index": 0, "id": _id("call"), "type": "function", "function": function}
            ]
        message["annotations"] = [{"type": "url_citation", "url_citation": CITATION}] * self._cites
        head = {"id": _id("chatcmpl"), "created": 1, "model": "gpt-5"}
        choice = {"index": 0, "finish_reason": "stop" if isinstance(step, str) else "tool_calls"}
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return head | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [chunk]

    def _response(self, step):
        self.sealed.append("gAAAAAB" + base64.urlsafe_b64encode(secrets.token_bytes(900)).decode())
        summary = [{"type": "summary_text", "text": "Hmm…"}]
        thought = {"id": _id("rs"), "type": "reasoning", "summary": summary}
        thought["encrypted_content"] = self.sealed[-1]
        if isinstance(step, str):
            notes = [{"type": "url_citation", **CITATION}] * self._cites
            text = {"type": "output_text", "text": step, "annotations": notes, "logprobs": []}
            item = {"id": _id("msg"), "type": "message", "role": "assistant", "content": [text]}
            start, deltas = {"content": []}, [{"type": "response.output_text.delta", "delta": step}]
            added = {"type": "response.output_text.annotation.added", "annotation_index": 0}
            deltas += [added | {"annotation": note} for note in notes]
            deltas += [{"type": "response.output_text.done", "text": step, "logprobs": []}]
        else:
            item = {"id": _id("fc"), "type": "function_call", "call_id": _id("call"), "name": step[0]}
            item["arguments"], start = json.dumps(step[1]), {"arguments": ""}
            deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
        head = {"id": _id("resp"), "object": "response", "created_at": 1, "model": "gpt-5", "tools": []}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto"}
        whole = head | {"status": "completed", "output": [thought, item | {"status": "completed"}]}
        events = [
            {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
            {"type": "response.output_item.added", "output_index": 0, "item": thought},
            {"type": "response.output_item.done", "output_index": 0, "item": thought},
            {"type": "response.output_item.added", "output_index": 1, "item": item | start},
            *(each | {"output_index": 1, "item_id": item["id"], "content_index": 0} for each in deltas),
            {"type": "response.output_item.done", "output_index": 1, "item": whole["output"][1]},
            {"type": "response.completed", "response": whole},
        ]
        return whole, [event | {"sequence_number": at} for at, event in enumerate(events)]
