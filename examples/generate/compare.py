#!/usr/bin/env python3
"""Checks `generate` against Hugging Face transformers in float32, and prints both rates.

Exits with 1 if any variant gives other tokens than transformers does. With no GPU it compares the
tokens alone.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers import __version__ as transformers_version

PROMPTS = [
    "Once upon a time, in a small village by the sea,",
    "The three laws of motion state that",
    "def fibonacci(n):",
]
TOKENS = 32
VARIANTS = ["eager", "captured", "optimized"]
TARGET = 1.3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Run:
    prompt: list[int]
    tokens: list[int]
    rate: float


class Clock:
    """A streamer that notes when the prompt, and then each new token, reaches the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def rate(self) -> float:
        """Tokens a second after the first, which is how `generate` counts."""
        arrivals = self.times[1:]
        return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


class Reference:
    def __init__(self, folder: Path) -> None:
        torch.set_float32_matmul_precision("highest")  # No TF32.
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(DEVICE)

    def run(self, prompt: str, tokens: int) -> Run:
        inputs = self.tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
        ids: list[int] = inputs["input_ids"][0].tolist()
        clock = Clock()
        output = self.model.generate(
            **inputs.to(DEVICE),
            max_new_tokens=tokens,
            do_sample=False,
            repetition_penalty=1.0,
            streamer=clock,
        )
        return Run(ids, output[0, len(ids) :].tolist(), clock.rate())


def run_ours(binary: Path, folder: Path, prompt: str) -> dict[str, Run]:
    """Each variant has its own process, since eager launches slow a process's later replays."""
    print(repr(prompt), flush=True)
    return {name: run_variant(binary, folder, prompt, name) for name in VARIANTS}


def run_variant(binary: Path, folder: Path, prompt: str, name: str) -> Run:
    command = [str(binary.resolve()), "--model", str(folder), "--prompt", prompt]
    command += ["--tokens", str(TOKENS), "--variant", name, "--ids"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(done.stderr, end="", flush=True)
    ids = dict(re.findall(r"^(\w+): (\[.*\])$", done.stdout, re.MULTILINE))
    rates = dict(re.findall(r"^(\w+): ([\d.]+) tokens/s", done.stderr, re.MULTILINE))
    if done.returncode != 0:
        sys.exit(f"generate failed; it printed:\n{done.stdout}")
    return Run(json.loads(ids["prompt"]), json.loads(ids[name]), float(rates.get(name, "nan")))


def matches(expected: Run, ours: dict[str, Run]) -> bool:
    wrong = {
        name: run
        for name, run in ours.items()
        if (run.prompt, run.tokens, len(run.tokens)) != (expected.prompt, expected.tokens, TOKENS)
    }
    for name, run in wrong.items():
        print(f"  {name} DIFFERS, or is short\n    ours:         {run}\n    transformers: {expected}")
    if not wrong:
        print(f"  the same {TOKENS} tokens in every variant")
    return not wrong


def print_rates(runs: list[dict[str, Run]]) -> None:
    medians: dict[str, float] = {}
    print(f"\ntokens a second on {torch.cuda.get_device_name()}: the median, and each prompt")
    for name in ["transformers", *VARIANTS]:
        rates = [run[name].rate for run in runs]
        medians[name] = statistics.median(rates)
        each = " ".join(f"{rate:.1f}" for rate in rates)
        print(f"{name:<13}{medians[name]:8.1f}  ({each})")
    gain = medians["optimized"] / medians["captured"]
    verdict = "met" if gain >= TARGET else "MISSED"
    print(f"optimized / captured: {gain:.3f} (target {TARGET}: {verdict})")
    print(f"optimized / transformers: {medians['optimized'] / medians['transformers']:.1f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of the generate example")
    parser.add_argument("model", type=Path, help="the model's folder")
    arguments = parser.parse_args()

    runs = [run_ours(arguments.binary, arguments.model, prompt) for prompt in PROMPTS]
    print(f"transformers {transformers_version}, PyTorch {torch.__version__}", flush=True)
    reference = Reference(arguments.model)
    reference.run(PROMPTS[0], 8)  # Warms up.
    agreed = True
    for prompt, ours in zip(PROMPTS, runs):
        expected = reference.run(prompt, TOKENS)
        print(f"{prompt!r} -> {reference.tokenizer.decode(expected.tokens)!r}")
        agreed &= matches(expected, ours)
        ours["transformers"] = expected
    if DEVICE == "cuda" and not any(math.isnan(run["eager"].rate) for run in runs):
        print_rates(runs)
    else:
        print("no rates: generate or PyTorch did not run on a GPU")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
