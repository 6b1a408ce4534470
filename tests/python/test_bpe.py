"""Text gets the ids that Hugging Face's tokenizers give it, and tokenizers of other kinds are refused."""

import json
import random
import struct
import unicodedata
from array import array

import pytest
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

import published
from decoders import Refused, serving

END = "<|endoftext|>"
PROSE = (
    "It's what they've said: we'll go, I'd stay, you're right, DON'T 'tis. "
    "Café naïve e\u0301 Straße 12,345.6 ½\n"
    "漢字とかな 한글 Привет مرحبا 👩\u200d👩\u200d👧 🎉🎉\r\n\r\n  indented\t\ttabs   \n\n\n aaaaaaa    end  "
)
PIECES = [*PROSE.split(" "), *" \n\t\r\v\f\0\x1c\x85\xa0\u180e\u200b\u2028\u3000\ufeff'", "  ", END, END[:-1]]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    with serving(folder) as request:

        def about(verb, subject):
            if verb == "open":
                return struct.unpack("3q", request(verb, subject))
            (folder / "input").write_bytes(subject)
            return request(verb, "input")

        yield about


def random_texts(count, extra=()):
    generator = random.Random(0)

    def piece():
        if generator.random() < 0.8:
            return generator.choice(extra if extra and generator.random() < 0.4 else PIECES)
        point = generator.randrange(generator.choice([0x80, 0x3000, 0x20000, 0x110000]))
        return " " if 0xD800 <= point < 0xE000 else chr(point)

    return ["".join(piece() for _ in range(generator.randrange(30))) for _ in range(count)]


def train(prefix_space=False, whole_alphabet=True):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if whole_alphabet else []
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PROSE, *random_texts(200)] if whole_alphabet else ["abc"], trainer)
    return tokenizer


def load(ask, folder, tokenizer):
    tokenizer.save(str(folder / "tokenizer.json"))
    return ask("open", folder)


def compare(ask, tokenizer, texts, spells_back=True):
    for text in texts:
        ids = ask("encode", text.encode())
        assert array("i", ids) == array("i", tokenizer.encode(text, add_special_tokens=False).ids), ascii(
            text[:300]
        )
        assert not spells_back or ask("spell", ids) == text.encode()


@pytest.mark.parametrize("prefix_space", [False, True])
def test_ids(ask, tmp_path, prefix_space):
    tokenizer = train(prefix_space)
    assert load(ask, tmp_path, tokenizer)[:2] == (tokenizer.get_vocab_size(), 0)
    compare(ask, tokenizer, ["", PROSE * 100, *random_texts(300)], not prefix_space)
    for lacking in [-1, tokenizer.get_vocab_size()]:
        with pytest.raises(Refused):
            ask("spell", struct.pack("i", lacking))


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_normal_forms(ask, tmp_path, form):
    """Each character stands alone, and between marks that it may change places with."""
    tokenizer = train()
    tokenizer.normalizer = getattr(normalizers, form)()
    load(ask, tmp_path, tokenizer)
    points = [
        *range(0x3400),
        *range(0xA400, 0xAD00),
        *range(0xF900, 0x12000),
        *range(0x16000, 0x17000),
        *range(0x1CC00, 0x1FC00),
    ]
    text = "".join(f"{c} a\u0345{c}\u0334\u0307 " for c in map(chr, points))
    assert ask("spell", ask("encode", text.encode())).decode() == tokenizer.normalizer.normalize_str(text)


def test_classes_of_characters(ask, tmp_path):
    """Here a letter, a digit and a mark each merge with any byte that follows in their word."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(left, right) for left in "a1!" for right in alphabet]
    names = alphabet + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert load(ask, tmp_path, tokenizer)[1] == -1
    points = [*range(0x3100), *range(0xA700, 0xA800), *range(0x10000, 0x32400, 23)]
    compare(ask, tokenizer, ["".join(f"a{c}1{c}!{c}\n" for c in map(chr, points))])


@pytest.mark.parametrize("prefix_space", [False, True])
def test_added_tokens(ask, tmp_path, prefix_space):
    tokenizer = train(prefix_space)
    tokenizer.add_special_tokens(["<a>", "<a><b>", "c><", AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens(["<b><c>", "two wörds", "\n\n\n", AddedToken("<r>", rstrip=True), "aa"])
    load(ask, tmp_path, tokenizer)
    extra = ["<a>", "<b>", "<c>", "<mask>", "<r>", "two wörds", " ", "\u3000", "\n"]
    compare(ask, tokenizer, random_texts(300, extra), False)


def split_by(digits):
    words = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    )
    split = pre_tokenizers.Split(Regex(words + r"|\s*[\r\n]+|\s+(?!\S)|\s+"), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


@pytest.mark.parametrize("kind", ["llama 3", "qwen", "smollm", "folded"])
def test_byte_level_families(ask, tmp_path, kind):
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama 3"))
    digits = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(kind == "smollm"), pre_tokenizers.ByteLevel(False)]
    )
    tokenizer.pre_tokenizer = {"llama 3": split_by(r"\p{N}{1,3}"), "qwen": split_by(r"\p{N}")}.get(
        kind, digits
    )
    tokenizer.normalizer = {"qwen": normalizers.NFC(), "folded": normalizers.NFKC()}.get(kind)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PROSE, *random_texts(200)], trainer)
    document = json.loads(tokenizer.to_str())
    del document["model"]["merges"][-99:]  # which leaves tokens that no merge reaches
    tokenizer = Tokenizer.from_str(json.dumps(document))
    load(ask, tmp_path, tokenizer)
    compare(
        ask,
        tokenizer,
        [PROSE * 100, *random_texts(400, ["12345", "'S", "e\u0301", "ﬁ"])],
        not tokenizer.normalizer,
    )


@pytest.mark.parametrize("scheme", ["legacy", "first", "always", "never"])
def test_byte_fallback(ask, tmp_path, scheme):
    """As Llama 2's and Mistral's, in the forms that transformers has converted them to."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    learner.train_from_iterator(
        PROSE.split("\n") * 2, trainers.BpeTrainer(vocab_size=200, show_progress=False)
    )
    learned = json.loads(learner.to_str())["model"]
    names = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary, merges = {name: i for i, name in enumerate(names)}, list(map(tuple, learned["merges"]))
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    if scheme == "legacy":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=scheme == "always")
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens(["[INST]"])
    load(ask, tmp_path, tokenizer)
    compare(
        ask, tokenizer, ["", PROSE * 30, *random_texts(400, ["<s>", "[INST]", " ", "▁", "<0x41>"])], False
    )


def test_forms_of_files(ask, tmp_path):
    tokenizer = train(prefix_space=True)
    tokenizer.add_tokens([AddedToken("<pad>", lstrip=True)])
    facts = load(ask, tmp_path, tokenizer)
    document = json.loads(tokenizer.to_str())
    document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    assert ask("open", tmp_path) == facts

    (tmp_path / "tokenizer.json").unlink()
    tokenizer.model.save(str(tmp_path))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<pad>": tokenizer.token_to_id("<pad>")}))
    assert ask("open", tmp_path)[2] != facts[2]
    manners = {token.pop("id"): token for token in document["added_tokens"]}
    settings = {"add_prefix_space": True, "model_max_length": 10**30, "added_tokens_decoder": manners}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    merges = (tmp_path / "merges.txt").read_bytes().splitlines()
    (tmp_path / "merges.txt").write_bytes(b"\r\n".join(merges))
    assert ask("open", tmp_path) == facts
    compare(ask, tokenizer, random_texts(50, ["<pad>", " "]), False)

    (tmp_path / "merges.txt").write_bytes(b"\n".join(merges[:-1]))
    assert ask("open", tmp_path)[2] != facts[2]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(Refused, match="is a Qwen2Tokenizer"):
        ask("open", tmp_path)


def test_refused_tokenizers(ask, tmp_path):
    with pytest.raises(Refused, match="it has no tokenizer"):
        ask("open", tmp_path)
    good = train().to_str()
    for part, change, message in [
        ("model", {"type": "Unigram"}, "model is Unigram"),
        ("model", {"end_of_word_suffix": "</w>"}, "sets end_of_word_suffix"),
        ("model", {"dropout": 0.1}, "sets dropout"),
        ("model", {"merges": ["a b c"]}, "merge 1: the vocabulary lacks 'b c'"),
        ("model", {"merges": [["a"]]}, "isn't a pair"),
        ("model", {"vocab": {"a": 2**40}}, "isn't a whole number below"),
        ("model", {"vocab": {"a": 1, "b": 1}}, "and so has another"),
        ("normalizer", {"type": "Precompiled"}, "Precompiled"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Regex": "("}, "behavior": "Isolated"}, "pattern"),
        ("post_processor", {"type": "Later"}, "post-processor Later"),
    ]:
        document = json.loads(good)
        document[part] = (document[part] or {}) | change
        (tmp_path / "tokenizer.json").write_text(json.dumps(document))
        with pytest.raises(Refused, match=message):
            ask("open", tmp_path)
    for content, message in [(good[:999], "tokenizer.json is damaged"), ("", "is empty")]:
        (tmp_path / "tokenizer.json").write_text(content)
        with pytest.raises(Refused, match=message):
            ask("open", tmp_path)


def test_refused_texts(ask, tmp_path):
    load(ask, tmp_path, train(whole_alphabet=False))
    for fault in [b"\xe9 ", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe6\xbc"]:
        with pytest.raises(Refused, match=f"line 3 isn't UTF-8 at its byte 4 .0x{fault[0]:X}"):
            ask("encode", b"a\n\nabc" + fault)
    with pytest.raises(Refused, match="0x64, for which the tokenizer has no token"):
        ask("encode", b"abcd")


def test_long_runs(ask, tmp_path):
    """Quadratic time would make these take hours."""
    tokenizer = train()
    load(ask, tmp_path, tokenizer)
    for unit in ["a", " ", "\u3000\n", "漢字"]:
        compare(ask, tokenizer, [unit * 3001 + "x"])
        text = unit.encode() * (2**20 // len(unit.encode())) + b"x"
        assert ask("spell", ask("encode", text)) == text


def test_distilgpt2(ask, tmp_path):
    names = ["tokenizer.json", "vocab.json", "merges.txt"]
    source = published.fetch("distilbert/distilgpt2", names)
    for name in names[1:]:
        (tmp_path / name).symlink_to(f"{source}/{name}")
    tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")
    facts = []
    for folder in [source, tmp_path]:
        facts.append(ask("open", folder))
        compare(ask, tokenizer, [PROSE, "".join(random_texts(500))])
    assert facts[0] == facts[1] and facts[0][:2] == (50257, 50256)


def test_smollm2(ask):
    source = published.fetch(
        "HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json", "tokenizer_config.json"]
    )
    assert ask("open", source)[:2] == (49152, 2)
    tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")
    compare(ask, tokenizer, [PROSE, *random_texts(500, ["<|im_start|>", "<|im_end|>"])], False)


@pytest.mark.parametrize("lowers", [False, True])
def test_word_pieces(ask, tmp_path, lowers):
    tokenizer = BertWordPieceTokenizer(lowercase=lowers)
    tokenizer.train_from_iterator([PROSE, PROSE.upper(), *random_texts(50)], 600, 1, show_progress=False)
    tokenizer.save_model(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowers}))
    # Later characters' categories depend on each library's version of Unicode.
    old = "".join(
        chr(point)
        for point in range(0x3400)
        if unicodedata.ucd_3_2_0.category(chr(point)) == unicodedata.category(chr(point)) != "Cn"
    )
    texts = [
        PROSE,
        PROSE.upper(),
        "a" * 100,
        "a" * 101,
        "[CLS]a[MASK] [mask]",
        "İstanbul ΟΔΟΣ",
        *(f"a{old[i : i + 3]}a" for i in range(0, len(old), 3)),
    ]
    for _ in "vocab.txt", "tokenizer.json":
        ask("open", tmp_path)
        compare(ask, tokenizer, [" ".join(texts)], spells_back=False)
        tokenizer.save(str(tmp_path / "tokenizer.json"))
