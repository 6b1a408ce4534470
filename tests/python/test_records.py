"""Records get transformers' tokens, and only what should be learned has a label."""

import datetime
import gzip
import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open

from comparing import read_losses
from helping import answer, assert_same_weights
from language_models import (
    BEGIN,
    END,
    RECORDS,
    TEMPLATE,
    chat,
    edit_json,
    loss_of,
    make_model,
    tokenize,
    write_job,
    write_records,
)

pytestmark = pytest.mark.usefixtures("folder")

# As Qwen3's, it keeps only the last answer's reasoning, and has tool calls beside the content.
REASONING = """
{%- if tools %}<|turn|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|over|>
{% endif %}
{%- set last = namespace(question=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}
    {{- '<|turn|>' ~ m.role ~ '\\n' }}
    {%- if m.reasoning_content and loop.index0 > last.question %}[{{ m.reasoning_content }}]{% endif %}
    {{- m.content or '' }}
    {%- for call in m.tool_calls or [] %}{{ call.function.name }}
        {{- call.function.arguments | tojson }}{% endfor %}
    {{- '<|over|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"""


def learned_text(tokenizer, sample):
    """With _ for each run of tokens that isn't learned."""
    assert all(label in (token, -100) for token, label in zip(*sample.values(), strict=True))
    text = "".join("\0" if label < 0 else tokenizer.decode([label]) for label in sample["labels"])
    while "\0\0" in text:
        text = text.replace("\0\0", "\0")
    return text.replace("\0", "_")


def test_texts_and_completions(ptrain):
    _, tokenizer = make_model()
    cases = [
        ({"text": "yes or no"}, "_yes or no<|end|>"),
        ({"text": "<|begin|>yes<|end|>"}, "_yes<|end|>"),
        ({"prompt": "Answer: ", "completion": "yes"}, "_ yes<|end|>"),
        ({"prompt": "Answer:", "completion": " no<|end|>", "text": None}, "_ no<|end|>"),
        ({"text": "yes<|end|>\n"}, "_yes<|end|>"),
        ({"prompt": "one", "completion": ""}, "_<|end|>"),
    ]
    write_job(records=[record for record, _ in cases])
    samples = tokenize(ptrain)
    assert [learned_text(tokenizer, sample) for sample in samples] == [text for _, text in cases]
    assert samples[2]["tokens"] == [*tokenizer("Answer: yes").input_ids, END]
    assert all(sample["tokens"].count(BEGIN) == sample["tokens"].count(END) == 1 for sample in samples)


def test_chats(ptrain):
    _, tokenizer = make_model()
    records = [chat("one?", "yes", "two?", "no"), chat("assistant\nyes", "one", "and?")]
    write_job(records=records)
    samples = tokenize(ptrain)
    for record, sample in zip(records, samples, strict=True):
        assert sample["tokens"] == tokenizer.apply_chat_template(record["messages"]).input_ids
        assert sample["tokens"].count(BEGIN) == 1
    assert [learned_text(tokenizer, sample) for sample in samples] == [
        "_yes<|over|>_no<|over|>_",
        "_one<|over|>_",
    ]
    messages = records[0]["messages"]
    write_records([{"prompt": messages[:3], "completion": messages[3:]}], "b.jsonl")
    assert learned_text(tokenizer, tokenize(ptrain, "--input", "b.jsonl")[0]) == "_no<|over|>_"


def test_reasoning_and_tool_calls(ptrain):
    _, tokenizer = make_model(template=REASONING)
    thinking = chat("a?", "one", "b?", "two", "c?", "three")
    for message in thinking["messages"][1::2]:
        message["reasoning_content"] = "think of " + message["content"]
    call = {"type": "function", "function": {"name": "look", "arguments": {"for": "café <b>"}}}
    calling = chat("a?", None) | {"tools": [{"name": "look"}]}
    calling["messages"][1]["tool_calls"] = [call]
    calling["messages"] += [{"role": "tool", "content": "yes"}, {"role": "assistant", "content": "no"}]
    write_job(records=[thinking, calling])
    samples = tokenize(ptrain)
    for record, sample in zip([thinking, calling], samples, strict=True):
        assert (
            sample["tokens"]
            == tokenizer.apply_chat_template(record["messages"], record.get("tools")).input_ids
        )
    assert learned_text(tokenizer, samples[0]) == "_one<|over|>_two<|over|>_[think of three]three<|over|>_"
    learned = tokenizer.decode([label for label in samples[1]["labels"] if label >= 0])
    assert learned == 'look{"for": "café <b>"}<|over|>no<|over|>'

    Path("plain.jinja").write_text(TEMPLATE)
    errors = ptrain("a.ini", "data.chat_template=plain.jinja", status=2).stderr
    assert "line 2: message 2: the chat template leaves out its tool_calls" in errors
    calling["messages"][1]["content"] = "Let me look."
    write_records([calling])
    assert "leaves out its tool_calls" in ptrain("a.ini", "data.chat_template=plain.jinja", status=2).stderr
    call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    write_records([calling])
    assert "would escape the arguments of its tool_calls a second time" in ptrain("a.ini", status=2).stderr


def test_a_resume_keeps_the_date(ptrain):
    """The two time zones never have the same date."""
    _, tokenizer = make_model(template="{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    write_job(records=[chat("one?", "yes")])
    ptrain("a.ini", TZ="EAST-14")
    with safe_open("run/model.safetensors", "np") as file:
        begun = datetime.datetime.fromtimestamp(
            json.loads(file.metadata()["ptrain"])["chat_time"], datetime.UTC
        )
    Path("dated.jinja").write_text(begun.strftime("%d %b %Y") + TEMPLATE)
    ptrain("a.ini", "data.chat_template=dated.jinja", "output.dir=whole", "train.steps=4")
    ptrain("a.ini", "--resume", "train.steps=4", TZ="WEST+12")
    assert_same_weights("run", "whole")
    assert Path("whole/chat_template.jinja").read_text() == Path("dated.jinja").read_text()
    later = json.loads(ptrain("tokenize", "a.ini", TZ="WEST+12").stdout)["tokens"]
    assert not tokenizer.decode(later).startswith(begun.strftime("%d %b %Y"))


def test_cutting(ptrain, folder):
    model, tokenizer = make_model()
    long = " one, two and three" * 5
    records = [{"prompt": "no", "completion": long}, {"prompt": long, "completion": " no"}, {"text": "yes"}]
    write_job(records=records)
    errors = ptrain("a.ini", "data.context=8", status=2).stderr
    assert "a.jsonl: line 1: the record has 28 tokens, and the context is 8" in errors

    cut = ["data.context=8", "data.truncate=true"]
    samples = tokenize(ptrain, *cut)
    assert [learned_text(tokenizer, sample)[-7:] for sample in samples] == ["ree one", "_", "<|end|>"]
    errors = ptrain("a.ini", *cut).stderr
    assert (
        "2 records cut to the context of 8" in errors and "1 record left out, with nothing to learn" in errors
    )
    assert read_losses(folder)[0] == pytest.approx(loss_of(model, samples).item(), abs=1e-5)
    write_records(records[1:2])
    assert "a context of 8 leaves nothing to learn in any record" in ptrain("a.ini", *cut, status=2).stderr


def test_a_long_text_goes_on(ptrain):
    model, _ = make_model()
    write_job(records=[{"text": "The user asks, and the assistant thinks of one, two and three."}])
    (sample,) = tokenize(ptrain, "data.context=6")
    tokens = sample["tokens"]
    pieces = [
        {"tokens": tokens[i : i + 6], "labels": tokens[i : i + 6]} for i in range(0, len(tokens) - 1, 5)
    ]
    found = answer(ptrain("eval", "base", "data.test=a.jsonl", "data.context=6", "--json"))
    assert (found["test_samples"], found["test_loss"]) == (
        len(pieces),
        pytest.approx(loss_of(model, pieces).item(), abs=1e-5),
    )


def test_files_as_people_save_them(ptrain):
    make_model()
    write_job(records=[*RECORDS, {"text": "café\u2028漢字"}])
    clean = tokenize(ptrain)
    text = "".join(
        json.dumps(json.loads(line), ensure_ascii=False) + "\n"
        for line in Path("a.jsonl").read_text().splitlines()
    )
    for name, content in {
        "windows.jsonl": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        "wide.jsonl": text.encode("utf-16"),
        "loose.JSONL": ("\n" + text.replace("\n", "  \n\n")).rstrip().encode(),
        "packed.jsonl.gz": gzip.compress(text.encode()),
        "unnamed.txt": text.encode(),
        "wide.txt": text.replace("\n", "\r\n").encode("utf-16"),
        "joined.jsonl": b"".join(line.encode("utf-8-sig") + b"\n" for line in text.split("\n")),
        "ids.jsonl": text.replace('{"text"', '{"id": 18446744073709551615, "text"').encode(),
    }.items():
        Path(name).write_bytes(content)
        assert tokenize(ptrain, "--input", name) == clean, name


def test_a_large_file_keeps_its_order(ptrain):
    """Several threads read it."""
    make_model()
    write_job()
    few, text = tokenize(ptrain), Path("a.jsonl").read_text()
    copies = 3_500_000 // len(text)
    Path("a.jsonl").write_text(text * copies)
    assert tokenize(ptrain) == few * copies
    Path("a.jsonl").write_text(text * (copies // 2) + "{\n" + text * (copies // 3) + "}\n")
    assert (
        f"line {len(few) * (copies // 2) + 1:,}: it isn't JSON"
        in ptrain("tokenize", "a.ini", status=2).stderr
    )


def answering(**fields):
    record = chat("a", "")
    record["messages"][1] |= fields
    return json.dumps(record)


def test_refused_records(ptrain):
    make_model()
    write_job()
    human = {"messages": [{"role": "human", "content": "a"}, {"role": "gpt", "content": "b"}]}
    for line, message in [
        (json.dumps(human), "message 1: it has the role 'human'"),
        ('{"messages": [{"from": "human", "value": "a"}]}', "message 1: a message is an object with a role"),
        (json.dumps(chat("a")), "no message is the assistant's"),
        (json.dumps(chat("a", 3)), "message 2: its content isn't a string"),
        (
            '{"instruction": "a", "output": "b"}',
            "a record has messages, or a prompt and a completion, or a text",
        ),
        ('{"text": 3}', "its text isn't a string"),
        ('{"text": "a", "text": "b"}', "it isn't JSON: duplicate"),
        ('{"text": "cut sho', "it isn't JSON"),
        ("{'text': 'a'}", "it isn't JSON: string or '}' expected near '''. This is how Python prints"),
        ('{"text": "a"},', "it isn't JSON: end of file expected near ','. A line holds one record"),
        (
            '{"prompt": "a", "completion": null}',
            "a record has messages, or a prompt and a completion, or a text, but its fields are: "
            "prompt, completion (null). Fill in",
        ),
        (json.dumps(chat("a", "b") | {"system": "c"}), "its system prompt stands beside its messages"),
        (answering(tool_calls="[]"), "message 2: its calls are to stand in a list"),
        (answering(function_call={"name": "f"}), "message 2: its calls are to stand in a list"),
        (answering(weight=0.1), "message 2: its weight is neither 0 nor 1"),
        (answering(weight=False), "no message is the assistant's"),
        ("[1]", "a line of JSONL is one object"),
    ]:
        Path("a.jsonl").write_text('{"text": "yes"}\n\n' + line + "\n")
        assert f"a.jsonl: line 3: {message}" in ptrain("a.ini", status=2).stderr
    Path("a.jsonl").write_bytes(b'{"text": "caf\xe9"}\n')
    assert "data.encoding" in ptrain("a.ini", status=2).stderr
    Path("a.parquet").write_bytes(b"PAR1" + bytes(999) + b"PAR1")
    for command in ["data.train=a.parquet"], ["tokenize", "--input", "a.parquet", "data.tokenizer=bytes"]:
        assert "Parquet" in ptrain(*command[:-1], "a.ini", command[-1], status=2).stderr
    Path("torn.jl").write_text('{"text": "a"}\n{"text": "b\n{"text": "c"}\n')
    assert "torn.jl: line 2: it isn't JSON" in ptrain("a.ini", "data.train=torn.jl", status=2).stderr
    assert "named as hf:OWNER/NAME" in ptrain("a.ini", "train.init=owner/name", status=2).stderr
    write_records([{"body": "yes"}])
    assert len(tokenize(ptrain, "data.text=body")) == 1


def test_a_template_that_cant_be_read_stops_only_chats(ptrain):
    make_model(template="{% include 'other' %}")
    write_job(records=[{"text": "yes"}])
    assert len(tokenize(ptrain)) == 1
    assert "include" in ptrain("generate", "base", "--chat", "--prompt", "a", status=2).stderr


def test_an_answer_ends_once(ptrain):
    make_model()
    write_job(records=[chat("one?", "yes" + ending) for ending in ("", "<|over|>", "<|over|>\n")])
    first, *others = tokenize(ptrain)
    assert others == [first, first]


def test_records_are_never_bytes_to_a_pretrained_model(ptrain):
    make_model()
    edit_json("base/tokenizer.json", normalizer={"type": "Precompiled"})
    for records in RECORDS[:1], RECORDS[2:4]:
        write_job(records=records)
        for command in "a.ini", "tokenize a.ini", "generate base --prompt a":
            assert "its normalizer Precompiled" in ptrain(*command.split(), status=2).stderr
    ptrain("export", "base", "--output", "copy")
    assert Path("copy/tokenizer.json").read_text() == Path("base/tokenizer.json").read_text()
    Path("base/tokenizer.json").unlink()
    assert "weren't trained on bytes" in ptrain("a.ini", status=2).stderr


def test_a_run_uses_its_own_copies(ptrain):
    make_model()[1].save_pretrained("tokenizer")
    write_job()
    Path("my.jinja").write_text(TEMPLATE)
    ptrain("a.ini", "data.chat_template=my.jinja", "data.tokenizer=tokenizer")
    asking = ["generate", "run", "--chat", "--prompt", "one", "--tokens", "1", "--json"]
    before = answer(ptrain(*asking))["prompt_tokens"]
    Path("my.jinja").write_text("two" + TEMPLATE)
    shutil.rmtree("tokenizer")
    assert answer(ptrain(*asking))["prompt_tokens"] == before
    assert answer(ptrain(*asking, "data.chat_template=my.jinja"))["prompt_tokens"] != before


def test_held_out_records_stay_out(ptrain):
    make_model()
    write_job(records=[chat(f"{i}?", "yes " * (1 + i % 3)) for i in range(20)])
    ptrain("a.ini", "data.validation=0.25", "data.pack=true", "data.context=60", "train.lr=0")
    packed, plain = (
        answer(ptrain("eval", "run", "--json", f"data.pack={packs}")) for packs in ("true", "false")
    )
    assert plain["test_samples"] == 5 > packed["test_samples"] and packed["test_loss"] == pytest.approx(
        plain["test_loss"], abs=1e-5
    )
