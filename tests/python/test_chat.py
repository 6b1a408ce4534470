"""configs/chat.ini from start to finish, with transformers and PEFT as the judges."""

import json
import os
from pathlib import Path

import peft
import pytest
import torch
import transformers

import published
from comparing import DEVICE
from helping import answer
from language_models import loss_of, tokenize, write_records

CONFIG = Path(os.environ["PTRAIN_CONFIGS"], "chat.ini")
CHATS = Path(os.environ["PTRAIN_SAMPLES"], "chats.jsonl")
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


@torch.no_grad()
def test_smollm2(ptrain, folder):
    source = published.fetch(NAME, ["*.json", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    records = [json.loads(line) for line in CHATS.read_text().splitlines()]
    samples = tokenize(ptrain, "--input", CHATS, config=CONFIG)
    assert [sample["tokens"] for sample in samples] == [
        tokenizer.apply_chat_template(record["messages"]).input_ids for record in records
    ]
    write_records(records[:4])

    def assert_same_loss(ours, theirs):
        loss = answer(ptrain("eval", ours, "data.test=a.jsonl", "--json", DEVICE))["test_loss"]
        assert loss == pytest.approx(loss_of(theirs, samples[:4]).item(), abs=1e-4)

    assert_same_loss(f"hf:{NAME}", model)
    ptrain(CONFIG, f"data.train={CHATS}", "output.dir=run", DEVICE)
    assert json.loads(Path("run/adapter_config.json").read_text())["base_model_name_or_path"] == NAME
    assert_same_loss("run", peft.PeftModel.from_pretrained(model, "run"))
    question = ["--chat", "--prompt", "What is the capital of France?", "--temperature", "0"]
    assert (
        ptrain("generate", "run", *question, DEVICE).stdout
        == "Ahoy! The capital of France is Paris. Fair winds!\n"
    )
