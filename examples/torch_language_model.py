"""A small Hugging Face GPT-2 that learns the bytes of Python's help texts. Needs `transformers`.

The batches are dicts, the model returns its own loss, and only its matrices decay.

From this folder:
gdbench problem=torch_language_model.py optimizer=adamw lr=0.0001,0.002,10 clip=1 iterations=150
"""

from pydoc_data.topics import topics

import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import gdbench


def language_model():
    sizes = {"vocab_size": 128, "n_positions": 32, "n_embd": 64, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def groups(model):
    return [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]


text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
lines = torch.tensor(list(text[: 32 * 640])).view(-1, 32)
rows = [{"input_ids": line, "labels": line} for line in lines]
problem = gdbench.TorchModel(
    language_model,
    step=lambda model, batch: model(**batch).loss,
    data=DataLoader(rows[64:], batch_size=8, shuffle=True),
    validation=DataLoader(rows[:64], batch_size=32),
    groups=groups,
)
