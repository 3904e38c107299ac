"""Small source rows for `studyctl twins`, and a way to build and read back its files."""

import json
from pathlib import Path

from studyctl.spec.chats.building.files import BuildOptions, build_files
from studyctl.spec.chats.rows import function_of

# No two share a stem.
_SUBJECTS = (
    "tide ferry bakery glacier violin orchard comet harbour museum pollen tram lantern volcano "
    "cinema falcon garden island jungle kayak library marble nectar otter puzzle quarry river "
    "saddle temple umbrella walnut"
)
SUBJECTS = _SUBJECTS.split()


def write_rows(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def user(text):
    return {"role": "user", "content": text}


def tool(subject, name=None, description=None):
    return {
        "name": name or f"get_{subject}",
        "description": description or f"Look up a {subject}.",
        "parameters": {
            "type": "dict",
            "properties": {subject: {"type": "string"}},
            "required": [subject],
        },
    }


def request(subject, place="Oslo"):
    return f"Tell me about the {subject} in {place}."


def question(identifier, text, *tools):
    return {"id": identifier, "question": [[user(text)]], "function": list(tools)}


def answer(identifier, *calls):
    return {"id": identifier, "ground_truth": list(calls)}


def bfcl_rows(subjects=SUBJECTS):
    """For each subject a question with one call and one with two, and their answers."""
    questions, answers = [], []
    for subject in subjects:
        oslo, lima = ({f"get_{subject}": {subject: [place]}} for place in ("Oslo", "Lima"))
        both = request(subject, "Oslo and Lima")
        questions.append(question(f"simple_{subject}", request(subject), tool(subject)))
        questions.append(question(f"parallel_{subject}", both, tool(subject)))
        answers += [answer(f"simple_{subject}", oslo), answer(f"parallel_{subject}", oslo, lima)]
    return questions, answers


def when2call(identifier, label, text, tools, **more):
    row = {"source_id": identifier, "correct_answer": label, "question": text}
    if "orig_tools" in more:
        more["orig_tools"] = [json.dumps(each) for each in more["orig_tools"]]
    return row | {"tools": [json.dumps(each) for each in tools]} | more


def calling(*calls, content=None):
    """An assistant's turn as OpenAI's API gives it, from (name, arguments) pairs."""
    entries = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
        for n, (name, a) in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": entries}


def chat(identifier, messages, *tools):
    wrapped = [{"type": "function", "function": each} for each in tools]
    return {"id": identifier, "messages": messages, "tools": wrapped}


def names(tools):
    return [function_of(each)["name"] for each in tools]


class Files:
    """What is built from `rows`, beside enough other rows to split and to swap from."""

    def __init__(self, folder, rows=(), subjects=SUBJECTS, **options):
        questions, answers = bfcl_rows(subjects)
        source = write_rows(folder / "source.jsonl", [*rows, *questions, *answers])
        self.built = build_files([source], BuildOptions(**options))
        self.rows = {
            name.removesuffix(".jsonl"): [json.loads(line) for line in lines]
            for name, lines in self.built.files().items()
        }

    def both(self, product):
        return self.rows.get(product, []) + self.rows.get(f"{product}-held-out", [])

    def of(self, product, identifier):
        """The one row of this id on either side, or None."""
        found = [row for row in self.both(product) if row["id"] == identifier]
        assert len(found) <= 1
        return found[0] if found else None

    def held_out_ids(self):
        return {row["id"] for name, rows in self.rows.items() if "held" in name for row in rows}

    def reasons(self, line=1):
        """Why the row on this line gave nothing, by product."""
        return {
            product: reason
            for (product, reason), places in self.built.skips.items()
            if any(place.endswith(f":{line}") for place in places)
        }
