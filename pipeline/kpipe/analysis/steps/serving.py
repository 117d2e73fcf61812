"""Reads the ranges with which vLLM, SGLang and TensorRT-LLM mark each step of a server."""

import re
from dataclasses import dataclass
from functools import lru_cache

_VLLM = re.compile(r"execute_(?:\d+_)?context_(\d+)\((\w*)\)_generation_(\d+)\((\w*)\)")
_VLLM_LENGTHS = re.compile(r"sq(\d+)sk(\d+)sqsq(\d+)sqsk(\d+)")
_EARLY_VLLM = re.compile(r"execute_new_(\d+)_cached_(\d+)")
_SGLANG = re.compile(r"step\[(\w+) bs=(\d+)(?: toks=(\d+))?")
_SGLANG_CLASSES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "TARGET_VERIFY": "decode"}
_TENSORRT = re.compile(r"_forward_step(?: \d+)?: (\d+) ctx reqs, (?:(\d+) ctx tokens, )?(\d+) gen reqs")


@dataclass(frozen=True)
class Lengths:
    """Sums over a step's requests, of which each attends with some queries to the keys in its cache."""

    queries: int
    keys: int
    pairs: float  # of a query and a key that it may see


@dataclass(frozen=True)
class Served:
    """What a step's mark says."""

    name: str  # of its class
    batch_size: int
    tokens: int | None
    lengths: Lengths | None = None


def _served(prefills: int, decodes: int, tokens: int | None, lengths: Lengths | None = None) -> Served:
    name = "mixed" if prefills and decodes else "prefill" if prefills else "decode"
    return Served(name, prefills + decodes, tokens if prefills or tokens else decodes, lengths)


def _of_vllm(prefills: str, in_prefill: str, decodes: str, in_decode: str) -> Served:
    sums = [_VLLM_LENGTHS.fullmatch(text) for text in (in_prefill, in_decode)]
    if not all(sums):
        counts = [re.match(r"\d+", text) for text in (in_prefill, in_decode)]
        return _served(int(prefills), int(decodes), sum(int(each[0]) for each in counts if each) or None)
    queries, keys, squares, products = (sum(int(each[n]) for each in sums if each) for n in range(1, 5))
    # The queries are a request's last tokens, and none sees those after it.
    return _served(int(prefills), int(decodes), queries, Lengths(queries, keys, products - (squares - queries) / 2))


@lru_cache(maxsize=1 << 12)
def parse(name: str) -> Served | None:
    """Return what a range's name says, or None if it is no server's mark."""
    if re.search(r"\d{16}", name):  # no count is so large, and a table could not hold it
        return None
    if found := _VLLM.match(name):
        return _of_vllm(*found.groups())
    if found := _EARLY_VLLM.match(name):
        return _served(int(found[1]), int(found[2]), None)
    if found := _SGLANG.match(name):
        mode, batch_size = found[1], int(found[2])
        tokens = int(found[3]) if found[3] else batch_size if mode == "DECODE" else None
        return Served(_SGLANG_CLASSES.get(mode, mode.lower()), batch_size, tokens)
    if found := _TENSORRT.search(name):
        return _served(int(found[1]), int(found[3]), int(found[2]) + int(found[3]) if found[2] else None)
    return None
