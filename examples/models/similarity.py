"""Finds the sentences that mean most nearly the same as a question, with MiniLM.

    pip install 'tecc[onnx]' huggingface_hub 'tokenizers<1'
    python similarity.py "How do I get my money back?"

The first run downloads 90 MB and compiles the model. Later ones find both on disk.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tecc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SENTENCES = [
    "Refunds are paid within five working days.",
    "You can reset a forgotten password on the login page.",
    "Parcels to other countries take about two weeks to arrive.",
    "The shop is open from nine to five, except on Sundays.",
]


def tokens(sentences):
    """Return the model's inputs, each with a row for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # Up to the longest sentence.
    tokenizer.enable_truncation(MOST_TOKENS)
    rows = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([row.ids for row in rows], "int64"),
        "attention_mask": np.array([row.attention_mask for row in rows], "int64"),
        "token_type_ids": np.array([row.type_ids for row in rows], "int64"),
    }


def embed(model, sentences):
    """A sentence's vector is the mean over its tokens, scaled to length 1."""
    inputs = tokens(sentences)
    states = model.run(inputs)["last_hidden_state"]
    sums = (states * inputs["attention_mask"][:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or "How do I get my money back?"
    # The batch size and the sequence length stay open, so this code serves any sentences.
    model = tecc.compile_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    scores = embed(model, SENTENCES) @ embed(model, [question])[0]
    print(question)
    for position in np.argsort(-scores):
        print(f"{scores[position]:6.2f}  {SENTENCES[position]}")
