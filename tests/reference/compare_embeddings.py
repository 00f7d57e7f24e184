"""Compares the vectors of a running server's model with those of sentence-transformers."""

import argparse
import json
import random
import sys
import urllib.request
from typing import Any

import sample_text
import torch
from sentence_transformers import SentenceTransformer

LEAST_COSINE = 0.9999


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", help="a hub name or a folder, which is also its name on the server"
    )
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--lines", type=int, default=300)
    args = parser.parse_args()

    rng = random.Random(1)
    texts = sample_text.varied_lines(args.lines, 1, ["[CLS]", "[SEP]", "[MASK]"])
    # The last of these pass any BERT's limit.
    texts += [" ".join(sample_text.prose(rng) for _ in range(n * n)) for n in range(1, 13)]
    body = {"model": args.model, "input": texts, "truncate_prompt_tokens": -1}
    with urllib.request.urlopen(f"{args.url}/v1/embeddings", json.dumps(body).encode()) as response:
        ours = torch.tensor([each["embedding"] for each in json.load(response)["data"]])
    model: Any = SentenceTransformer(args.model, device="cpu")
    theirs = model.encode(texts, batch_size=8, convert_to_tensor=True)

    cosines = torch.cosine_similarity(ours.double(), theirs.double())
    print(
        f"{len(texts)} texts: the least cosine is 1 - {1 - cosines.min():.1e},",
        f"for {texts[int(cosines.argmin())][:60]!a};",
        f"values differ by {(ours - theirs).abs().max():.1e} at most",
    )
    return 0 if cosines.min() >= LEAST_COSINE else 1


if __name__ == "__main__":
    sys.exit(main())
