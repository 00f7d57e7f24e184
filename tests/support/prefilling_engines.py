"""Mocks of how vLLM 0.36 and SGLang 1.0 render chats and go on from a prefilled reply."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from support.engines import Call, MockEngine, chat_only

SCRIPT = "One two.\n\nThree four five."
END = "<|end|>"


class PrefillingEngine(MockEngine):
    """Its model recites SCRIPT, from wherever its prompt has come to. A token is a character."""

    def __init__(self, owner: str, weights: str = "org/model") -> None:
        super().__init__(self._route)
        self.owner = owner
        # Whether it heeds `continue_final_message`, and whether its template trims messages.
        self.continues = True
        self.trims = False
        # If set, it is called with each stream and its tokens so far, and says whether it broke it.
        self.fault: Callable[[Call, int], bool] | None = None
        entry = {"id": "mock", "owned_by": owner, "root": weights if owner == "vllm" else "mock"}
        self.pages = {"/v1/models": {"data": [entry]}, "/model_info": {"model_path": weights}}

    def _render(self, body: Any) -> str:
        if "prompt" in body:
            return str(body["prompt"])
        tidy = str.strip if self.trims else str
        turns = "".join(f"{each['role']}:{tidy(each['content'])}{END}" for each in body["messages"])
        if self.continues and body.get("continue_final_message"):
            return turns.removesuffix(END)
        return turns + "assistant:"

    def _route(self, call: Call) -> None:
        body, is_vllm = call.body, self.owner == "vllm"
        adds_turn = body.get("add_generation_prompt", is_vllm)
        if body.get("continue_final_message") and is_vllm and adds_turn:
            call.refuse(400)
        elif call.path == "/tokenize":
            if not is_vllm and (body.get("stream") or body.get("add_generation_prompt") is False):
                call.refuse(400)
            else:
                call.reply({"tokens": list(map(ord, self._render(body)))})
        elif call.path == "/detokenize":
            text = "".join(map(chr, body["tokens"]))
            if not is_vllm and body.get("skip_special_tokens", True):
                text = text.replace(END, "")
            call.reply({"prompt" if is_vllm else "text": text})
        elif call.path == "/v1/completions":
            self._stream(call)
        else:
            chat_only(self._stream)(call)

    def _stream(self, call: Call) -> None:
        call.begin_events()
        envelope = {"id": uuid.uuid4().hex, "created": self.server_port, "model": "mock"}
        for tokens, chunk in enumerate(self._chunks(call.body), -("messages" in call.body)):
            if self.fault and self.fault(call, tokens):
                return
            call.send_chunk(f"data: {json.dumps({**envelope, **chunk})}\n\n")
        call.send_chunk("data: [DONE]\n\n")
        call.send_chunk("")

    def _chunks(self, body: Any) -> Iterator[dict[str, Any]]:
        is_chat, prompt = "messages" in body, self._render(body)

        def chunk(text: str, finish: str | None = None, **delta: str) -> dict[str, Any]:
            said = {"delta": {**delta, "content": text}} if is_chat else {"text": text}
            return {"choices": [{"index": 0, **said, "finish_reason": finish}]}

        rest = SCRIPT.removeprefix(prompt.rpartition(":")[2])
        for stop in body.get("stop", []):
            rest = rest.partition(stop)[0]
        reply = rest[: body.get("max_tokens", None if is_chat else 16)]
        if is_chat:
            yield chunk("", role="assistant")
        yield from map(chunk, reply)
        yield chunk("", "stop" if reply == rest else "length")
        if body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": len(prompt), "completion_tokens": len(reply)}
            yield {"choices": [], "usage": {**usage, "total_tokens": len(prompt) + len(reply)}}
