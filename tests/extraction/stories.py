"""Made-up sentences with entities, relations and events, in the layout of each tool."""

import json
import random

PEOPLE = ["Ada", "Ben", "Cleo", "Dan Roy", "李雷"]
PLACES = ["Oslo", "Rom", "Bad Ems", "北京"]
# A part in capitals is an entity. A relation joins the entities with those numbers.
_PLOTS = [
    (["PER", "lives in", "LOC", "."], [(0, 1, "lives_in")]),
    (["PER", "hates", "LOC", "."], []),
    (["LOC", "is home to", "PER", "."], [(1, 0, "lives_in")]),
    (
        ["PER", "MOVE", "from", "LOC", "to", "LOC", "."],
        [(1, 0, "who"), (1, 2, "from"), (1, 3, "to")],
    ),
]
_CHOICES = {"PER": PEOPLE, "LOC": PLACES, "MOVE": ["moved", "flew"]}


def stories(count, seed=0):
    """Each is a text, its spans as (start, end, type), and its relations between their numbers."""
    rng, made = random.Random(seed), []
    for number in range(count):
        parts, links = _PLOTS[number % len(_PLOTS)]
        text, spans = "", []
        for part in parts:
            word = rng.choice(_CHOICES.get(part, [part]))
            if part in _CHOICES:
                spans.append((len(text), len(text) + len(word), part))
            text += f"{word} "
        made.append((text.strip(), spans, links))
    return made


def write_vocab(folder):
    words = {word.lower() for text, _, _ in stories(200) for word in text.split() if word.isascii()}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"李雷北京$#", "##er", *sorted(words)]
    (folder / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    return folder / "vocab.txt"


def as_doccano(text, spans, links):
    return {
        "text": text,
        "entities": [
            {"id": 70 + n, "label": label, "start_offset": start, "end_offset": end}
            for n, (start, end, label) in enumerate(spans)
        ],
        "relations": [
            {"id": n, "from_id": 70 + head, "to_id": 70 + tail, "type": label}
            for n, (head, tail, label) in enumerate(links)
        ],
        "Comments": [],
    }


def as_prodigy(text, spans, links):
    objects = [{"start": start, "end": end, "label": label} for start, end, label in spans]
    return {
        "text": text,
        "_task_hash": 1,
        "tokens": [{"text": text, "start": 0, "end": len(text), "id": 0}],
        "spans": objects,
        "relations": [
            {
                "head": 0,
                "child": 0,
                "head_span": objects[h],
                "child_span": objects[t],
                "label": label,
            }
            for h, t, label in links
        ],
        "answer": "accept",
    }


def as_label_studio(text, spans, links):
    results = [
        {
            "id": f"r{n}",
            "from_name": "kinds",
            "to_name": "story",
            "type": "labels",
            "value": {"start": start, "end": end, "labels": [label]},
        }
        for n, (start, end, label) in enumerate(spans)
    ]
    results += [
        {
            "type": "relation",
            "from_id": f"r{t}",
            "to_id": f"r{h}",
            "direction": "left",
            "labels": [n],
        }
        for h, t, n in links
    ]
    return {"data": {"story": text, "source": "x"}, "annotations": [{"result": results}]}


def as_triples(text, spans, links):
    return {"text": text, "label": list(map(list, spans)), "relations": list(map(list, links))}


LAYOUTS = {
    "doccano": as_doccano,
    "prodigy": as_prodigy,
    "label_studio": as_label_studio,
    "triples": as_triples,
}


def write_records(path, records):
    """A .json file is one array on one line, as Label Studio writes it."""
    lines = [records] if path.suffix == ".json" else records
    path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines), "utf-8")
    return path
