"""Tool calls and reasoning in each family's format, through the official client."""

import json
import re

import pytest
from support.families import ANSWER, CITY, DAYS, FAMILIES, QUESTION, THOUGHT, TOOLS

QWEN3 = FAMILIES["qwen3"]

each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def reply(node, family, line, streamed=False, **options):
    """The first choice; of a stream, as the client's accumulator puts it together."""
    if not streamed:
        return node.client.chat.completions.create(**family.request(line, **options)).choices[0]
    with node.client.chat.completions.stream(**family.request(line, **options)) as stream:
        return stream.until_done().current_completion_snapshot.choices[0]


def calls_of(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]


def prompt_of(node, family, messages, **options):
    body = {"model": family.name, "messages": messages, "tools": TOOLS, **options}
    answer = node.ask("/tokenize", body)
    assert answer.status == 200, answer.body
    return family.puppet.text(answer.body["tokens"])


def earlier_call(call_id, arguments):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "Dry"},
    ]


@each_family
@streamed_or_not
def test_calls_and_their_results_make_the_round_trip(puppets, family, streamed):
    offered = prompt_of(puppets, family, QUESTION)
    assert "Gives a forecast." in offered and "Be brief." in offered and "developer" not in offered

    calling = reply(puppets, family, family.two_calls, streamed)
    assert calls_of(calling) == [("weather", CITY + DAYS), ("clock", "{}")]
    assert (calling.finish_reason, calling.message.content) == ("tool_calls", None)
    ids = [call.id for call in calling.message.tool_calls]
    assert ids[0] != ids[1] and all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)

    # The message goes back as the client holds it, nulls and all.
    chat = [*QUESTION, calling.message.model_dump()]
    for call_id, result in zip(ids, ["Dry", "Noon"], strict=True):
        chat.append({"role": "tool", "tool_call_id": call_id, "content": result})
    prompt = prompt_of(puppets, family, chat)
    assert re.search(f"Rain.*weather.*{re.escape(CITY + DAYS)}.*Dry.*Noon", prompt, re.DOTALL)
    assert "clock" in prompt.partition("Zürich")[2] and "None" not in prompt

    answer = reply(puppets, family, ANSWER, streamed, messages=chat)
    assert (answer.message.content, answer.finish_reason) == ("It is sunny.", "stop")
    assert answer.message.tool_calls is None


@each_family
def test_a_chat_from_another_server_goes_on(puppets, family):
    chat = [
        *QUESTION,
        *earlier_call("call_Zx81kQpW7mRt3NcV5yLb0aHd", '{"city":"Bern"}'),
        {"role": "assistant", "content": "No rain.", "tool_calls": []},
        {"role": "user", "content": "And later?"},
        *earlier_call("1", '{"city": "Ba'),
    ]
    prompt = prompt_of(puppets, family, chat)
    assert re.search('{"city": "Bern"}.*Dry.*No rain.*later.*Ba.*Dry', prompt, re.DOTALL)


@pytest.mark.parametrize("name", ["mistral_list", "mistral_named"])
def test_a_shortened_id_still_pairs_a_call_with_its_result(puppets, name):
    def ids_for(call_id):
        prompt = prompt_of(puppets, FAMILIES[name], [*QUESTION, *earlier_call(call_id, "{}")])
        return re.findall(r"\b[A-Za-z0-9]{9}\b(?<!arguments)", prompt.partition("[TOOL_CALLS]")[2])

    assert ids_for("abcdefgh1") == ["abcdefgh1"] * 2
    of_call, of_result = ids_for("call_1")
    assert of_call == of_result != ids_for("call_2")[0]


def test_llama_gets_each_call_with_its_own_result_in_whatever_order_they_came(puppets):
    (first, dry), (second, wet) = earlier_call("a", '{"n": 1}'), earlier_call("b", '{"n": 2}')
    first["tool_calls"] += second["tool_calls"]
    chat = [*QUESTION, first, {**wet, "content": "Wet"}, dry]
    prompt = prompt_of(puppets, FAMILIES["llama3"], chat)
    assert re.search('"n": 1.*Dry.*"n": 2.*Wet', prompt, re.DOTALL)


@each_family
def test_a_stream_names_a_call_once_and_passes_on_its_arguments_as_they_come(puppets, family):
    stream = puppets.client.chat.completions.create(**family.request(family.one_call), stream=True)
    deltas = [chunk.choices[0].delta for chunk in stream]
    pieces = [piece for delta in deltas for piece in delta.tool_calls or []]
    assert [(p.index, bool(p.id), p.function.name, p.function.arguments) for p in pieces] == [
        (0, True, "weather", CITY),
        (0, False, None, DAYS),
    ]
    assert not any(delta.content for delta in deltas)


@each_family
@streamed_or_not
def test_text_before_a_call_is_content(puppets, family, streamed):
    choice = reply(puppets, family, ANSWER + family.one_call, streamed)
    assert choice.message.content == "It is sunny."
    assert calls_of(choice) == [("weather", CITY + DAYS)]


@each_family
def test_the_choice_none_hides_the_tools_and_finds_no_call(puppets, family):
    assert "forecast" not in prompt_of(puppets, family, QUESTION, tool_choice="none")
    choice = reply(puppets, family, family.one_call, tool_choice="none")
    assert choice.message.tool_calls is None and CITY in choice.message.content


@streamed_or_not
def test_without_parallel_calls_only_the_first_counts(puppets, streamed):
    choice = reply(puppets, QWEN3, QWEN3.two_calls, streamed, parallel_tool_calls=False)
    assert (calls_of(choice), choice.finish_reason) == ([("weather", CITY + DAYS)], "tool_calls")


def test_a_call_of_a_tool_that_was_not_offered_stays_text(puppets):
    choice = reply(puppets, QWEN3, QWEN3.one_call, tools=TOOLS[1:])
    assert (choice.message.content, choice.finish_reason) == ("".join(QWEN3.one_call), "stop")


@streamed_or_not
def test_a_call_that_is_cut_short_says_so(puppets, streamed):
    choice = reply(puppets, QWEN3, QWEN3.one_call, streamed, max_tokens=len(QWEN3.opening) + 1)
    assert (calls_of(choice), choice.finish_reason) == ([("weather", CITY)], "length")


def test_each_of_several_replies_has_its_own_calls(puppets):
    choices = puppets.client.chat.completions.create(**QWEN3.request(QWEN3.one_call), n=3).choices
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert [json.loads(call.function.arguments)["days"] for call in calls] == [2] * 3
    assert len({call.id for call in calls}) == 3


@streamed_or_not
def test_a_thought_is_set_apart_from_the_answer(puppets, streamed):
    message = reply(puppets, QWEN3, THOUGHT + ANSWER, streamed, tools=[]).message
    assert (message.reasoning_content, message.content) == ("Look it up.", "It is sunny.")


def test_a_thought_before_a_call_goes_back_to_the_template(puppets):
    message = reply(puppets, QWEN3, THOUGHT + QWEN3.one_call).message
    assert (message.reasoning_content, message.content) == ("Look it up.", None)
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Dry"}
    assert "Look it up." in prompt_of(puppets, QWEN3, [*QUESTION, message.model_dump(), result])


def test_thinking_is_turned_off_through_the_template(puppets):
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert prompt_of(puppets, QWEN3, QUESTION, **off).endswith("</think>\n\n")
    assert "</think>" not in prompt_of(puppets, QWEN3, QUESTION)


def test_a_model_that_knows_of_no_thoughts_keeps_the_tags_as_text(puppets):
    message = reply(puppets, FAMILIES["qwen2"], (*"<think>", *ANSWER)).message
    assert message.content == "<think>It is sunny." and not hasattr(message, "reasoning_content")
