"""Streams the text that follows a prompt, from a Llama in a GGUF file.

    pip install 'tecc[gguf]' huggingface_hub 'tokenizers<1'
    python llama.py SmolLM2-135M-Instruct-Q4_K_M.gguf "The capital of France is"

For another model, name its tokenizer too: a tokenizer.json, or a repository on Hugging Face.
"""

import argparse
import os
import sys

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tecc


def generate(model, prompt, temperature):
    """Yield tokens until the model ends the text, or its context is full."""
    rng, logits = np.random.default_rng(), model.forward(prompt)
    while True:
        # The largest logit, after this noise, is a draw from the softmax.
        token = int(np.argmax(logits + temperature * rng.gumbel(size=len(logits))))
        if token == model.end_token:
            return
        yield token
        if model.position == model.context:
            return
        logits = model.forward([token])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest")
    parser.add_argument("--target", default="llvm")
    args = parser.parse_args()

    is_file = os.path.isfile(args.tokenizer)
    tokenizer = (Tokenizer.from_file if is_file else Tokenizer.from_pretrained)(args.tokenizer)
    model = tecc.frontends.gguf.load(args.file, args.target)
    prompt = tokenizer.encode(args.prompt).ids
    # A character may take several tokens, and the stream holds them back until it is whole.
    stream = DecodeStream(prompt, skip_special_tokens=True)
    print(args.prompt, end="", flush=True)
    for _, token in zip(
        range(args.tokens), generate(model, prompt, args.temperature), strict=False
    ):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except tecc.TeccError as error:
        sys.exit(f"{error.problem}\nhelp: {error.remedy}")
