"""A model of transformers, which the program reads from its config.json as it does any other."""

from pathlib import Path
from typing import Any

import torch
import transformers

from ptrain._arrays import read_safetensors
from ptrain._errors import Refused
from ptrain._request import Request
from ptrain._run import Run
from ptrain._torch.module import Module


class Pretrained(Module):
    model: Any

    def __init__(self, model: Any, request: Request) -> None:
        super().__init__(model, request)
        config = model.config
        self.device = torch.device("cpu")  # a copy in fp32 may not fit its GPU
        self.reads_images = model.main_input_name == "pixel_values"
        request.write_config(config.model_type)
        request.sections["train"]["init"] = self._saved = self._save(request.scratch.folder / "model")
        for file in Path(self._saved).glob("*.safetensors"):
            request.scratch.make_nameless(file)
        if config.model_type == "gpt2":
            self._take_dropout()
        self.freeze([name for name, tensor in model.named_parameters() if not tensor.requires_grad])
        if "train" in request.arrays:  # which are the module's inputs as they are
            request.sections["data"].setdefault("normalize", "none")
        if not model.can_generate():  # a new head wouldn't fit the module
            request.sections["model"]["classes"] = config.num_labels
        seeded = torch.Generator().manual_seed(0)
        if self.reads_images:
            side = getattr(config, "image_size", 64)
            self.example = torch.randn(2, config.num_channels, side, side, generator=seeded).to(self.dtype)
        else:
            count = getattr(config, "vocab_size", 1)  # a type that lacks it is refused by name later
            length = min(8, getattr(config, "max_position_embeddings", 8))
            tokens = torch.randint(count, (2, length), generator=seeded)
            padding = getattr(config, "pad_token_id", None)
            self.example = (
                tokens if padding is None else tokens.where(tokens != padding, (padding + 1) % count)
            )

    def _take_dropout(self) -> None:
        """Which the program doesn't take from a GPT-2's config.json."""
        config = self.model.config
        if config.embd_pdrop != config.resid_pdrop:
            raise Refused("ptrain's GPT-2 has one dropout for embd_pdrop and resid_pdrop; make them equal")
        self.request.sections["model"] |= {
            "dropout": config.resid_pdrop,
            "attention_dropout": config.attn_pdrop,
        }

    def _save(self, folder: Path) -> str:
        """With the tokenizer or the image processor of the place that the model came from, if it has one."""
        self.model.save_pretrained(folder)
        origin, keys = self.model.name_or_path, self.request.sections["data"]
        marks = (
            ("preprocessor_config.json",)
            if self.reads_images
            else ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
        )
        if (
            origin
            and not keys.get("tokenizer")
            and not (self.reads_images and "train" in self.request.arrays)
        ):
            find = transformers.utils.hub.cached_file
            if any(find(origin, name, _raise_exceptions_for_missing_entries=False) for name in marks):
                kind: Any = (
                    transformers.AutoImageProcessor if self.reads_images else transformers.AutoTokenizer
                )
                kind.from_pretrained(origin).save_pretrained(folder)
        return str(folder)

    def save(self, folder: Path | None) -> str:
        return self._save(folder) if folder else self._saved

    def outputs(self) -> torch.Tensor:
        logits: torch.Tensor | None = getattr(
            self.model(self.example.to(self.device), return_dict=True), "logits", None
        )
        if logits is None:
            raise Refused(
                f"{type(self.model).__name__} has no head; take one for causal LM, or for classification"
            )
        if not self.model.can_generate() and logits.shape[-1] != self.model.config.num_labels:
            raise Refused(
                f"the head has {logits.shape[-1]} classes, and the config {self.model.config.num_labels}; "
                f"set model.config.num_labels = {logits.shape[-1]}"
            )
        return logits

    def load(self, weights: Path, run: Run) -> None:
        """Through from_pretrained, since transformers renames some tensors on their way from a file."""
        folder = self.request.scratch.folder / "trained"
        self.model.config.save_pretrained(folder)
        (folder / "model.safetensors").symlink_to(weights)
        trained = type(self.model).from_pretrained(folder, dtype=self.stored_dtype)
        counters = {
            name: own for name, own in self.model.named_buffers() if name.endswith("num_batches_tracked")
        }
        self.model.load_state_dict(trained.state_dict() | counters)
        self.count_batches(run, lambda norm: any(own.requires_grad for own in norm.parameters()))
        if not self.model.can_generate() and (run.folder / "config.json").exists():
            named = type(self.model.config).from_pretrained(run.folder)
            self.model.config.id2label, self.model.config.label2id = named.id2label, named.label2id
        self.keep_own_names(run, read_safetensors(weights))
