"""Tiny random language models with tokenizers and chat templates, as transformers saves them."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.functional import cross_entropy

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SPECIAL = ["<|end|>", "<|begin|>", "<|turn|>", "<|over|>"]
END, BEGIN, TURN, OVER = range(4)
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|over|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
PROSE = "Answer: yes or no? The user asks, and the assistant thinks of one, two and three. " * 3
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
FAMILIES = {
    "llama": SIZES | {"tie_word_embeddings": True, "pad_token_id": OVER},
    "mistral": SIZES | {"sliding_window": 4, "head_dim": 16},
    "qwen2": SIZES | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": SIZES | {"head_dim": 16, "rms_norm_eps": 1e-3},
    "gpt2": {"vocab_size": 320, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 256}
    | {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
}


def make_tokenizer(template=TEMPLATE):
    """It adds a start token, as the template does too. Its end token pads, and doesn't end a turn."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=310, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|begin|> $A", special_tokens=[("<|begin|>", BEGIN)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|begin|>",
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=template,
    )


def make_model(family="llama", folder="base", template=TEMPLATE, **changes):
    """No tensor is left at 0 or 1, where a fault in its use wouldn't show."""
    torch.manual_seed(0)
    settings = {"bos_token_id": BEGIN, "eos_token_id": END} | FAMILIES[family] | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
    model.save_pretrained(folder)
    tokenizer = make_tokenizer(template)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer


def edit_json(path, **changes):
    """None removes a key."""
    document = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({k: v for k, v in document.items() if changes.get(k, 0) is not None}))


def chat(*contents):
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]}


def write_records(records, name="a.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


RECORDS = [
    chat("one?", "yes"),
    chat("two and three?", "no", "Answer:", "The user thinks of one, two and three. " * 3),
    {"prompt": "Answer: ", "completion": "yes or no"},
    {"text": "The assistant asks."},
    {"text": "no"},
    chat("three", "two, one"),
]


def write_job(lora="", records=RECORDS, init="base"):
    """Two steps of SGD on all of the records."""
    write_records(records)
    Path("a.ini").write_text(
        f"[data]\ntrain = a.jsonl\n[train]\ninit = {init}\noptimizer = sgd\nlr = 0.1\nsteps = 2\n"
        f"[output]\ndir = run\nlog_every = 1\n[lora]\n{lora}\n"
    )


def tokenize(ptrain, *arguments, config="a.ini"):
    return [json.loads(line) for line in ptrain("tokenize", config, *arguments).stdout.splitlines()]


def loss_of(model, samples):
    """One sum over all learned tokens, divided by their count. Each sample passes alone, without padding."""
    total = count = 0
    for sample in samples:
        logits, labels = model(torch.tensor([sample["tokens"]])).logits[0], torch.tensor(sample["labels"])
        total = total + cross_entropy(logits[:-1].float(), labels[1:], reduction="sum")
        count += (labels[1:] != -100).sum()
    return total / count


def take_steps(model, samples, steps=2, rate=0.1):
    optimizer, losses = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], rate), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model, samples)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def greedy(model, prompt, count, ends=(END, OVER), vocabulary=None):
    """Without a cache, and up to an end token."""
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count:
        token = model(torch.tensor([tokens])).logits[0, -1, :vocabulary].argmax().item()
        if token in ends:
            break
        tokens.append(token)
    return tokens[len(prompt) :]
