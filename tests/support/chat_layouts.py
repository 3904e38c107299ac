"""Writes one chat in each layout that `studyctl twins` reads, and makes up an agent's log.

A chat here is (system, tools, steps). A step is a user's text, a Calls or an Answer.
"""

import json
import random
from typing import NamedTuple

from .tool_calls import SUBJECTS

PLACES = ("Oslo", "Lima", "Tromsø", "St John's", "Basel", "Ghent", "Soho", "Davos")


class Calls(NamedTuple):
    made: list  # of (name, arguments, result)


class Answer(NamedTuple):
    text: str


def schema(subject):
    properties = {subject: {"type": "string"}, f"{subject}s": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": [subject]}
    return {
        "name": f"get_{subject}",
        "description": f"Look up a {subject}.",
        "parameters": parameters,
    }


def random_chats(seed, count, *, one_agent=False, rounds=(1, 3)):
    draw = random.Random(seed)
    for number in range(count):
        subjects = SUBJECTS[:8] if one_agent else [SUBJECTS[number % len(SUBJECTS)]]
        steps = []
        for turn in range(draw.randint(*rounds)):
            subject = draw.choice(subjects)
            places = draw.sample(PLACES, draw.randint(0 if turn else 1, 3))
            where = " and ".join(places) or "general"
            steps.append(f"Case {number}.{turn}: how is the {subject} in {where}?")
            made = [
                (
                    f"get_{subject}",
                    {subject: place} | draw.choice([{}, {f"{subject}s": 2}]),
                    f"{len(place)} m",
                )
                for place in places
            ]
            at_once = made and draw.random() < 0.5
            steps += [Calls(made)] if at_once else [Calls([each]) for each in made]
            steps.append(Answer(f"That is all on case {number}."))
        yield draw.choice(["", "Be brief."]), [schema(each) for each in subjects], steps


def _messages(steps, user, calls, answer):
    ids = (f"call{number:05}" for number in range(1, 10_000))
    for step in steps:
        if isinstance(step, Calls):
            yield from calls([(next(ids), *each) for each in step.made])
        else:
            yield answer(step.text) if isinstance(step, Answer) else user(step)


def _role(role, key="content"):
    return lambda content, **more: {"role": role, key: content} | more


def _from(speaker):
    return lambda value: {"from": speaker, "value": value}


def _wrapped(tools):
    return [{"type": "function", "function": each} for each in tools]


def _call(name, arguments):
    return json.dumps({"name": name, "arguments": arguments})


def _listed(made):
    return json.dumps([result for *_, result in made]) if len(made) > 1 else made[0][-1]


def openai(system, tools, steps, encode=json.dumps):
    def calls(made):
        entries = [
            {"id": i, "type": "function", "function": {"name": name, "arguments": encode(a)}}
            for i, name, a, _ in made
        ]
        yield _role("assistant")(None, tool_calls=entries)
        # Results may come back in any order.
        yield from (_role("tool")(result, tool_call_id=i) for i, *_, result in reversed(made))

    first = [_role("system")(system)] if system else []
    messages = [*first, *_messages(steps, _role("user"), calls, _role("assistant"))]
    return {"messages": messages, "tools": _wrapped(tools)}


def transformers(system, tools, steps):
    return openai(system, tools, steps, encode=dict)


def responses(system, tools, steps):
    def calls(made):
        for i, name, a, _ in made:
            item = {"type": "function_call", "id": "fc", "call_id": i, "name": name}
            yield item | {"arguments": json.dumps(a)}
        for i, *_, result in made:
            yield {"type": "function_call_output", "call_id": i, "output": result}

    def answer(text):
        return _role("assistant")([{"type": "output_text", "text": text}], type="message")

    messages = list(_messages(steps, _role("user"), calls, answer))
    flat = [{"type": "function"} | each for each in tools]
    return {"instructions": system, "messages": messages, "tools": flat}


def llama_factory(system, tools, steps):
    def calls(made):
        texts = [_call(name, a) for _, name, a, _ in made]
        yield _from("function_call")(f"[{', '.join(texts)}]" if len(made) > 1 else texts[0])
        yield _from("observation")(_listed(made))

    turns = list(_messages(steps, _from("human"), calls, _from("gpt")))
    return {"conversations": turns, "system": system, "tools": json.dumps(tools)}


def hermes(system, tools, steps):
    def calls(made):
        texts = [{"arguments": a, "name": name} for _, name, a, _ in made]  # as Python prints them
        yield _from("gpt")("\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts))
        yield _from("tool")(
            "\n".join(f"<tool_response>\n{it[-1]}\n</tool_response>" for it in made)
        )

    prompt = (
        f"{system} Function signatures stand within <tools></tools> XML tags. These are yours: "
        f"<tools> {_wrapped(tools)} </tools> Write each call as a json object, like so:\n"
        "<tool_call>\n{'arguments': <args-dict>, 'name': <function-name>}\n</tool_call>"
    )
    turns = _messages(steps, _from("human"), calls, _from("gpt"))
    return {"conversations": [_from("system")(prompt), *turns]}


def glaive(system, tools, steps):
    def calls(made):
        texts = (
            f"""{{"name": "{name}", "arguments": '{json.dumps(a)}'}}""" for _, name, a, _ in made
        )
        yield f"ASSISTANT: {' '.join(f'<functioncall> {text}' for text in texts)} <|endoftext|>"
        yield f"FUNCTION RESPONSE: {_listed(made)}"

    turns = _messages(steps, "USER: {}".format, calls, "ASSISTANT: {} <|endoftext|>".format)
    listing = "\n\n".join(json.dumps(each, indent=4) for each in tools)
    return {
        "system": f"SYSTEM: {system} Use these if required -\n{listing}\n",
        "chat": "\n\n\n".join(turns),
    }


def toolace(system, tools, steps):
    def calls(made):
        texts = (
            f"{name}({', '.join(f'{key}={json.dumps(value)}' for key, value in a.items())})"
            for _, name, a, _ in made
        )
        yield _from("assistant")(f"[{', '.join(texts)}]")
        yield _from("tool")(_listed(made))

    listing = json.dumps([each | {"required": None} for each in tools])
    prompt = f"{system}\nYou can invoke:\n{listing}. \nPut calls in the format [func(name=value)]"
    turns = list(_messages(steps, _from("user"), calls, _from("assistant")))
    return {"system": prompt, "conversations": turns}


def ms_swift(system, tools, steps):
    def calls(made):
        yield from (_role("tool_call")(_call(name, a)) for _, name, a, _ in made)
        yield from (_role("tool_response")(each[-1]) for each in made)

    messages = list(_messages(steps, _role("user"), calls, _role("assistant")))
    return {"system": system, "messages": messages, "tools": json.dumps(_wrapped(tools))}


def anthropic(system, tools, steps):
    def calls(made):
        uses = [{"type": "tool_use", "id": i, "name": name, "input": a} for i, name, a, _ in made]
        yield _role("assistant")([{"type": "thinking", "thinking": "Hm."}, *uses])
        results = [
            {"type": "tool_result", "tool_use_id": it[0], "content": text(it[-1])} for it in made
        ]
        yield _role("user")(results)

    def text(words):
        return [{"type": "text", "text": words}]

    user, answer = (
        lambda words, role=role: _role(role)(text(words)) for role in ("user", "assistant")
    )
    listed = [
        {
            "name": each["name"],
            "description": each["description"],
            "input_schema": each["parameters"],
        }
        for each in tools
    ]
    messages = list(_messages(steps, user, calls, answer))
    return {
        "system": text(system),
        "messages": messages,
        "tools": listed,
        "tool_choice": {"type": "auto"},
    }


def bedrock(system, tools, steps):
    def calls(made):
        uses = [{"toolUse": {"toolUseId": i, "name": name, "input": a}} for i, name, a, _ in made]
        yield _role("assistant")(uses)
        results = [{"toolUseId": it[0], "content": [{"text": it[-1]}]} for it in made]
        yield _role("user")([{"toolResult": each} for each in results])

    user, answer = (
        lambda text, role=role: _role(role)([{"text": text}]) for role in ("user", "assistant")
    )
    specs = [
        {
            "name": it["name"],
            "description": it["description"],
            "inputSchema": {"json": it["parameters"]},
        }
        for it in tools
    ]
    return {
        "system": [{"text": system}],
        "messages": list(_messages(steps, user, calls, answer)),
        "toolConfig": {"tools": [{"toolSpec": each} for each in specs], "toolChoice": {"auto": {}}},
    }


def gemini(system, tools, steps):
    def calls(made):
        yield _role("model", "parts")(
            [{"functionCall": {"name": it[1], "args": it[2]}} for it in made]
        )
        results = [{"functionResponse": {"name": it[1], "response": it[-1]}} for it in made]
        yield _role("user", "parts")(results)

    user, answer = (
        lambda text, role=role: _role(role, "parts")([{"text": text}]) for role in ("user", "model")
    )
    return {
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": list(_messages(steps, user, calls, answer)),
        "tools": [{"functionDeclarations": tools}],
    }


LAYOUTS = (
    transformers,
    responses,
    llama_factory,
    hermes,
    glaive,
    toolace,
    ms_swift,
    anthropic,
    bedrock,
    gemini,
)
