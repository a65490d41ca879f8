"""Fine-tunes a pretrained text encoder to tell which part of SciPy a description is from.

It needs `transformers`, and downloads 90 MB. From this folder:
gdbench problem=torch_fine_tune.py optimizer=adamw iterations=30
"""

import inspect

from scipy import linalg, signal, special, stats
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

import gdbench

NAME = "sentence-transformers/all-MiniLM-L6-v2"
PARTS = (linalg, signal, special, stats)
# Each trial loads the model again.
logging.set_verbosity_error()
logging.disable_progress_bar()
tokenizer = AutoTokenizer.from_pretrained(NAME)


def classifier():
    # from_pretrained returns the model in eval mode, and gdbench keeps the mode that it is given.
    return AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(PARTS)).train()


def collate(examples):
    texts, labels = zip(*examples, strict=True)
    batch = tokenizer(list(texts), padding=True, truncation=True, max_length=16)
    batch["labels"] = list(labels)
    return batch.convert_to_tensors("pt")


def accuracy(model, batch):
    return (model(**batch).logits.argmax(1) == batch["labels"]).float().mean()


examples = [
    (inspect.getdoc(function).partition("\n\n")[0], label)
    for label, part in enumerate(PARTS)
    for _, function in inspect.getmembers(part, inspect.isfunction)[:80]
    if function.__doc__
]
training = [example for number, example in enumerate(examples) if number % 5]
problem = gdbench.TorchModel(
    classifier,
    step=lambda model, batch: model(**batch).loss,
    data=DataLoader(training, batch_size=8, shuffle=True, collate_fn=collate),
    validation=DataLoader(examples[::5], batch_size=32, collate_fn=collate),
    metrics={"accuracy": accuracy},
)
