"""Times `finetune` beside TRL's RLOO on distilgpt2, in alternating runs.

Both take 2 prompts × 8 completions an update, in float32, with a reference model, the same Adam
settings and no gradient checkpointing. Needs: pip install trl==1.21.0
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import mean, median

MODEL, PROMPTS, GROUP, BETA = "distilbert/distilgpt2", 2, 8, 0.05
STORY = (
    "The old theatre on the corner had been closed for many years, and nobody in the town could "
    "remember the last film that it had shown, until one evening in"
)
MONTHS = "January February March April May June July August September October November December"
# The longest completion, any other end token, and the rate. Ending at a full stop makes lengths
# uneven. Learning then changes them, so only a rate of 0 keeps the two trainers' work the same.
WORKLOADS = {"even": (24, [], 1e-4), "uneven": (64, ["."], 0.0), "learning": (64, ["."], 1e-4)}


def prompts(workload):
    """37 tokens each, or from 4 to 37."""
    words = STORY.split()
    return [
        " ".join(words[3 * place if workload != "even" and place < 10 else 0 :])
        + f" {month}, when all the"
        for place, month in enumerate(MONTHS.split())
    ]


def reward(completions, **_):
    """The share of words that hold an e. It is cheap, so that the trainers are what is timed."""
    return [mean("e" in word for word in text.split() or [""]) for text in completions]


def load(workload):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    for end in WORKLOADS[workload][1]:
        tokenizer.eos_token = end
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    return model, tokenizer


def policygrad(workload, steps, seed, note):
    import policygrad as pg

    model, tokenizer = load(workload)
    pg.finetune(
        model,
        tokenizer=tokenizer,
        prompts=prompts(workload),
        reward=note,
        total_steps=steps,
        seed=seed,
        n_prompts=PROMPTS,
        group_size=GROUP,
        max_new_tokens=WORKLOADS[workload][0],
        learning_rate=WORKLOADS[workload][2],
        lr_schedule="constant",
        kl_coef=BETA,
    )


def trl(workload, steps, seed, note):
    from datasets import Dataset
    from trl import RLOOConfig, RLOOTrainer

    model, tokenizer = load(workload)
    with tempfile.TemporaryDirectory() as out:
        settings = RLOOConfig(
            out,
            max_steps=steps,
            seed=seed,
            per_device_train_batch_size=PROMPTS * GROUP,
            num_generations=GROUP,
            max_completion_length=WORKLOADS[workload][0],
            learning_rate=WORKLOADS[workload][2],
            lr_scheduler_type="constant",
            beta=BETA,
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            disable_dropout=True,
            save_strategy="no",
            report_to="none",
        )
        data = Dataset.from_dict({"prompt": prompts(workload)})
        RLOOTrainer(model, note, settings, data, processing_class=tokenizer).train()


def work(trainer, workload, steps, seed):
    """An update is timed from one call of the reward to the next."""
    times, rewards, lengths = [], [], []

    def note(completions, completion_ids, **_):
        times.append(time.perf_counter())
        rewards.append(mean(scores := reward(completions)))
        lengths.append(mean(map(len, completion_ids)))
        return scores

    globals()[trainer](workload, int(steps), int(seed), note)
    seconds = mean(later - earlier for earlier, later in pairwise(times[1:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    tail = max(len(rewards) // 4, 1)
    return [seconds, peak, mean(lengths), mean(rewards[:tail]), mean(rewards[-tail:])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--work", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        print("\n" + json.dumps(work(*arguments.work)))
        return

    def run(*job):
        command = [sys.executable, __file__, "--work", *map(str, job)]
        variables = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, env=variables)
        return json.loads(output.splitlines()[-1])

    print("| workload | trainer | s an update | ratio (range) | peak MB | tokens | reward |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for workload in arguments.workloads:
        trainers = ["policygrad", "trl"]
        rounds = [
            [run(trainer, workload, arguments.steps, seed) for trainer in trainers]
            for seed in range(arguments.rounds)
        ]
        ratios = [theirs[0] / ours[0] for ours, theirs in rounds]
        is_main = ["", f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"]
        for trainer, lead, runs in zip(trainers, is_main, zip(*rounds, strict=True), strict=True):
            seconds, peaks, lengths, starts, ends = zip(*runs, strict=True)
            cells = [
                f"{median(seconds):.2f}",
                lead,
                f"{median(peaks):,.0f}",
                f"{mean(lengths):.1f}",
            ]
            learned = f"{mean(starts):.2f} → {mean(ends):.2f} ({min(ends):.2f}–{max(ends):.2f})"
            print(f"| {workload} | {trainer} | {' | '.join(cells)} | {learned} |", flush=True)


if __name__ == "__main__":
    main()
