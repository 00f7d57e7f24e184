"""/v1/chat/completions, through the official client."""

import openai
import pytest
from support.nodes import events

HELLO = [{"role": "user", "content": "hello"}]


def chat(node, **options):
    request = {"model": "llama", "messages": HELLO, "seed": 1, **options}
    return node.client.chat.completions.create(**request, extra_body={"ignore_eos": True})


def tokens_of(node, model, **body):
    reply = node.ask("/tokenize", {"model": model, **body}).body
    assert reply["count"] == len(reply["tokens"])
    return reply["tokens"]


def test_a_real_model_streams_a_correct_answer(smol):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    stream = smol.client.chat.completions.create(
        model="smol", messages=question, temperature=0, stream=True
    )
    choices = [chunk.choices[0] for chunk in stream]
    text = "".join(choice.delta.content for choice in choices)
    assert text.startswith("The capital of France is Paris.") and "<|im_end|>" not in text
    assert choices[-1].finish_reason == "stop"


def test_a_real_model_stops_at_a_string_that_cuts_through_its_tokens(smol):
    reply = smol.client.completions.create(
        model="smol", prompt="one, two, three, four,", temperature=0, stop="x, sev"
    )
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" five, si", "stop")


def test_the_clients_accumulator_makes_the_plain_reply_of_a_stream(tiny):
    options = {"max_tokens": 20, "n": 2, "logprobs": True, "top_logprobs": 2}
    with tiny.client.chat.completions.stream(
        model="llama", messages=HELLO, seed=1, extra_body={"ignore_eos": True}, **options
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for whole, gathered in zip(chat(tiny, **options).choices, streamed.choices, strict=True):
        assert (gathered.message.role, gathered.finish_reason) == ("assistant", "length")
        assert gathered.message.content == whole.message.content
        assert gathered.logprobs.content == whole.logprobs.content


def test_usage_comes_in_a_last_chunk_of_its_own(tiny):
    request = {"model": "llama", "messages": HELLO, "max_tokens": 5, "ignore_eos": True}
    request |= {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last, done = events(tiny.send("/v1/chat/completions", request).getresponse())
    assert [chunk["usage"] for chunk in chunks] == [None] * 5
    assert [c["choices"][0]["delta"].get("role") for c in chunks] == ["assistant"] + [None] * 4
    assert (last["choices"], done) == ([], "[DONE]")
    prompt = len(tokens_of(tiny, "llama", messages=HELLO))
    counts = [last["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")]
    assert counts == [prompt, 5, prompt + 5]


def test_usage_can_come_with_every_chunk(tiny):
    stream = chat(tiny, max_tokens=3, stream=True, stream_options={"continuous_usage_stats": True})
    assert [chunk.usage.completion_tokens for chunk in stream] == [1, 2, 3]


def test_log_probabilities_spell_the_reply_and_rank_its_rivals(tiny):
    (choice,) = chat(tiny, max_tokens=12, temperature=0, logprobs=True, top_logprobs=5).choices
    scored = choice.logprobs.content
    spelled = bytes(byte for token in scored for byte in token.bytes)
    assert spelled.decode(errors="replace") == choice.message.content
    for token in scored:
        rivals = [rival.logprob for rival in token.top_logprobs]
        assert len(rivals) == 5 and rivals == sorted(rivals, reverse=True)
        assert token.logprob == rivals[0] < 0


@pytest.mark.parametrize(
    "limit",
    [
        {"max_tokens": 3},
        {"max_completion_tokens": 3},
        {"max_completion_tokens": 3, "max_tokens": 9},
    ],
    ids=str,
)
def test_the_limit_has_two_names(tiny, limit):
    reply = chat(tiny, **limit)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_a_chat_with_no_limit_runs_to_the_end_of_the_context(tiny):
    reply = chat(tiny)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (512, "length")


@pytest.mark.parametrize("role", ["developer", "system", "user", "assistant", "tool", "function"])
def test_content_in_parts_is_the_same_prompt(tiny, role):
    written = "system" if role == "developer" else role
    prompt = f"<|im_start|>{written}\nhi<|im_end|>\n<|im_start|>assistant\n"
    for content in ("hi", [{"type": "text", "text": "hi"}]):
        tokens = tokens_of(tiny, "llama", messages=[{"role": role, "content": content}])
        assert tokens == tokens_of(tiny, "llama", prompt=prompt)


def test_an_image_is_refused_by_name(tiny):
    image = {"type": "image_url", "image_url": {"url": f"{tiny.url}/cat.png"}}
    with pytest.raises(openai.BadRequestError, match="image_url") as refused:
        chat(tiny, messages=[{"role": "user", "content": [{"type": "text", "text": "a"}, image]}])
    assert refused.value.param == "messages[0].content[1].type"


def test_a_template_and_a_tokenizer_that_both_know_of_bos_write_it_once(tiny):
    bos = 330
    of_chat = tokens_of(tiny, "llama3", messages=HELLO)
    for tokens in (of_chat, tokens_of(tiny, "llama3", prompt="hello")):
        assert tokens[0] == bos and tokens.count(bos) == 1
    assert chat(tiny, model="llama3", max_tokens=1).usage.prompt_tokens == len(of_chat)


def test_a_templates_own_complaint_reaches_the_client(tiny):
    with pytest.raises(openai.BadRequestError, match="roles must alternate"):
        chat(tiny, model="mistral", messages=HELLO * 2)
