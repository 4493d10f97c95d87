"""Times training on a GPU, beside Rejax on the same card, and times `finetune` there.

Needs JAX and PyTorch with CUDA, and: pip install rejax==0.1.3 gymnax==0.0.9
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from statistics import median

import speed


def cnn(device):
    """Frames that cost nothing to make, so that the network is what is timed."""
    import tasks

    import policygrad as pg

    steps = {"gpu": 2**16, "cpu": 2**13}[device]
    run = pg.train(tasks.Frames, n_epochs=4, total_steps=steps, eval_episodes=1, device=device)
    return f"{run.steps_per_second:,.0f} steps/s"


def language_model(**settings):
    """GPT-2's 124M weights at random, which need no download. No completion ends early."""
    import tokenizers
    import transformers

    import policygrad as pg

    config = transformers.GPT2Config()
    words = {f"w{number}": number for number in range(config.vocab_size)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w0"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    moments = []
    pg.finetune(
        transformers.GPT2LMHeadModel(config).cuda(),
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=inner),
        prompts=[" ".join(f"w{first + place}" for place in range(37)) for first in range(16)],
        reward=lambda completions, **_: [text.count("7") for text in completions],
        total_steps=6,
        callback=lambda _: moments.append(time.perf_counter()),
        **settings,
    )
    return f"{median(b - a for a, b in pairwise(moments)):.2f} s an update"


OTHERS = {
    "CNN": lambda: cnn("gpu"),
    "CNN, on the same machine's CPU": lambda: cnn("cpu"),
    "finetune, 4 × 8 completions": language_model,
    "finetune, 16 × 16 completions": lambda: language_model(n_prompts=16, group_size=16),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=OTHERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if arguments.only:
        print(json.dumps(OTHERS[arguments.only]()))
        return
    speed.compare(["4,096 copies", "256 seeds"], arguments.rounds, lambda _: sys.executable)
    print("\n| work | speed |\n|---|--:|")
    for name in OTHERS:
        output = subprocess.check_output([sys.executable, __file__, "--only", name])
        print(f"| {name} | {json.loads(output.splitlines()[-1])} |", flush=True)


if __name__ == "__main__":
    main()
