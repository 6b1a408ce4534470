"""transformers' side of language.py. usage: MODEL PRECISION THREADS TASK ARGUMENT...; it prints JSON."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers


def load(folder: str, dtype: torch.dtype) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def train(folder: str, dtype: torch.dtype, *arguments: str) -> dict[str, float]:
    """As ptrain does, it keeps what trains in fp32, and a frozen base in the compute type."""
    import peft

    batch, context, steps, rank = map(int, arguments)
    model = load(folder, dtype if rank else torch.float32)
    if rank:
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5, fused=True)
    tokens, times = torch.randint(model.config.vocab_size, (batch, context)), []
    model.train()
    for _ in range(1 + steps):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    resident_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"step_ms": 1e3 * statistics.median(times[1:]), "resident_bytes": resident_bytes}


def generate(folder: str, dtype: torch.dtype, prompt: str, tokens: str) -> dict[str, float]:
    model = load(folder, dtype)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")

    def seconds_for(count: int) -> float:
        start = time.perf_counter()
        model.generate(**inputs, do_sample=False, min_new_tokens=count, max_new_tokens=count)
        return time.perf_counter() - start

    seconds_for(4)
    return {"tokens_per_second": int(tokens) / (seconds_for(1 + int(tokens)) - seconds_for(1))}


def convert(folder: str, dtype: torch.dtype, path: str) -> dict[str, float]:
    """For llama-bench alone, which feeds random tokens: with no tokenizer, nor RoPE's pairs reordered."""
    import gguf

    model, writer = load(folder, torch.float32), gguf.GGUFWriter(path, "llama")
    config = model.config
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        kind = gguf.GGMLQuantizationType["BF16" if dtype == torch.bfloat16 and tensor.dim() > 1 else "F32"]
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(tensor.detach().numpy(), kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {}


def main() -> None:
    folder, precision, threads, task, *arguments = sys.argv[1:]
    torch.set_num_threads(int(threads))
    tasks: dict[str, Callable[..., dict[str, float]]] = {
        "train": train,
        "generate": generate,
        "convert": convert,
    }
    print(
        json.dumps(tasks[task](folder, torch.bfloat16 if precision == "bf16" else torch.float32, *arguments))
    )


if __name__ == "__main__":
    main()
