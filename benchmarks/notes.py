"""NoteStore with 100,000 notes in one scope: search under 50 ms, and append at most twice its cost at 1,000.

With --model Xenova/all-MiniLM-L6-v2, it tries that embedder instead. That needs huggingface_hub, onnxruntime
and tokenizers, and downloads the model.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from taintguard.ledger.records import new_id
from taintguard.stores import NoteStore

SMALL, LARGE, SCOPE = 1_000, 100_000, "team"
WORDS = ["the", "of", "customer", "error", *(f"w{number}x" for number in range(20_000))]
ODDS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # Zipf's law
QUERIES = {
    "a rare word": "w15000x",
    "the commonest word": "the",
    "four common words": "the customer of error",
    "common, never together": "odd even",
    "a sentence": "the error of w3x w40x w200x customer w900x w7000x missing odd",
}
PARAPHRASES = {
    "Rotate the API credentials every ninety days.": "how often should keys be changed",
    "Acme's invoices are due within thirty days.": "when must we pay that supplier",
    "The staging database is wiped each Sunday night.": "why did my test data vanish over the weekend",
    "Dana is allergic to peanuts.": "dietary restrictions for lunch",
    "Never deploy on a Friday afternoon.": "is it fine to ship just before the weekend",
    "The office closes for the last week of December.": "Christmas holiday opening hours",
    "Refunds above 500 euros need a manager's approval.": "who signs off on giving money back",
    "The mobile app crashes when the camera is denied.": "phone software dies without photo permission",
}
chooser = random.Random(1)


def body() -> str:
    return " ".join([chooser.choice(["odd", "even"]), *chooser.choices(WORDS, cum_weights=ODDS, k=24)])


def fill(store: NoteStore, count: int) -> None:
    """The rows that `append` writes, a thousand to a sync."""
    for _ in range(count // 1000):
        with store._rows(SCOPE, writes=True, creates=True) as rows:
            for _ in range(1000):
                rows.add(new_id(), {"body": body()}, [])


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def timed(name: str, search: Callable[[], object]) -> float:
    times = [milliseconds(search) for _ in range(21)]
    print(f"{name:40}{statistics.median(times):7.1f} ms, first {times[0]:.1f}", flush=True)
    return statistics.median(times)


def random_vectors(texts: list[str]) -> list[np.ndarray]:
    return [np.random.default_rng(zlib.crc32(text.encode())).random(384) - 0.5 for text in texts]


def scale(root: str) -> bool:
    with NoteStore(f"{root}/small") as small, NoteStore(f"{root}/large") as large:
        fill(small, SMALL)
        fill(large, LARGE)
        turns = [[milliseconds(partial(s.append, SCOPE, body())) for s in (small, large)] for _ in range(200)]
        few, many = map(statistics.mean, zip(*turns, strict=True))
        print(f"append: {few:.2f} ms at {SMALL:,}, {many:.2f} ms at {LARGE:,}: {many / few:.2f} x")
        times = [
            timed(f"{search.__name__}, {name}", partial(search, SCOPE, query))
            for search in (large.search, large.nearest)
            for name, query in QUERIES.items()
        ]
    with NoteStore(f"{root}/large", embedder=random_vectors) as large:
        embedded = large.flush()
        times.append(timed("nearest, cosine of 384 dimensions", partial(large.nearest, SCOPE, "anything")))
    return embedded and max(times) < 50 and many <= 2 * few


def load(model: str) -> Callable[[list[str]], np.ndarray]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> np.ndarray:
        encoded = tokenizer.encode_batch(texts)
        ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)

    return embed


def try_model(root: str, model: str) -> bool:
    with NoteStore(root) as by_words, NoteStore(root, embedder=load(model)) as by_model:
        fill(by_words, SMALL)
        for note in PARAPHRASES:
            by_words.append(SCOPE, note)
        print(f"embedding {SMALL + len(PARAPHRASES):,} notes: {milliseconds(by_model.flush) / 1000:.1f} s")
        for name, store in [("by words", by_words), (model, by_model)]:
            first = sum(
                [match.note.body for match in store.nearest(SCOPE, query, limit=1)] == [note]
                for note, query in PARAPHRASES.items()
            )
            label = f"{name}: {first} of {len(PARAPHRASES)} first"
            timed(label, partial(store.nearest, SCOPE, "how often should keys be changed"))
        return by_model.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the name on Hugging Face of a sentence embedder in ONNX")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as root:
        if not (try_model(root, model) if model else scale(root)):
            sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
