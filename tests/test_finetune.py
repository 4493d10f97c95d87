"""`finetune` from end to end: prompts, rewards, the run folder and the command."""

import asyncio
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from numpy.testing import assert_allclose
from tiny import save_tiny, tiny_model, tiny_tokenizer
from toys import ROOT, free_port
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import policygrad as pg
from policygrad.lm.loading import encode
from policygrad.lm.prompts import read_prompts
from policygrad.runs.logs import read_log

PROMPTS = ["a", "b", "a b", "b b a", "a a"]
REWARD = "def score(completions, **_):\n    return [text.count('b') for text in completions]\n"


def count_b(completions, **_):
    return [text.count("b") for text in completions]


def tune(**settings):
    if not Path("base").exists():
        save_tiny("base")
    usual = {"prompts": PROMPTS, "reward": count_b, "max_new_tokens": 4, "learning_rate": 0.02}
    return pg.finetune(**{"model": "base", "total_steps": 4, "n_prompts": 2} | usual | settings)


def stored(folder):
    kept = (path for path in Path(folder).iterdir() if path.suffix in (".safetensors", ".csv"))
    return {path.name: path.read_bytes() for path in kept}


@pytest.mark.parametrize("settings", [{}, {"lora": True}, {"lora": True, "precision": "bfloat16"}])
def test_it_learns_and_loads_with_plain_from_pretrained(settings, monkeypatch):
    run = tune(**settings, total_steps=25, eval_prompts=["b a", "b b"], eval_samples=32, out="r")
    assert run.reward_start + 1 < run.reward_end
    assert run.evaluations["kl"][0] == pytest.approx(0, abs=0.02)
    assert run.kl > 0.5
    folder, ids = Path("r").resolve(), torch.tensor([[1, 2, 2]])
    monkeypatch.chdir(folder.anchor)
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    tolerance = 0.1 if "precision" in settings else 1e-5
    assert_allclose(
        loaded(ids).logits.detach(), run.model(ids).logits.detach().float(), atol=tolerance
    )
    assert AutoTokenizer.from_pretrained(folder)("a b").input_ids == [1, 2]
    again = pg.finetune(folder, prompts=["b a"], reward=count_b, max_new_tokens=4, total_steps=1)
    assert again.reward_start > run.reward_start + 1


def test_a_larger_kl_coefficient_holds_the_model_back():
    free, held = (tune(total_steps=25, kl_coef=beta).kl for beta in (0.01, 5))
    assert held < free / 3


@pytest.mark.parametrize("lora", [False, True])
def test_resuming_changes_no_bit(lora):
    settings = {"lora": lora, "total_steps": 6, "eval_prompts": ["b a"], "eval_every": 3}
    whole = tune(**settings, out="whole")
    tune(**settings, out="parts", callback=lambda metrics: metrics["steps"] < 3)
    rest = tune(**settings, out="parts", resume=True)
    assert (rest.resumed_from, rest.reward_start) == (3, whole.reward_start)
    assert stored("parts") == stored("whole")
    with pytest.raises(pg.UsageError, match="its prompts changed"):
        tune(**settings, out="parts", resume=True, prompts=["a"])
    with pytest.raises(pg.UsageError, match="was made by finetune"):
        pg.load("parts")


def test_resuming_mends_the_model_and_never_starts_over_on_top_of_it():
    tune(out="r")
    before = stored("r")
    Path("r/model.safetensors").unlink()
    tune(out="r", resume=True)
    assert stored("r") == before
    Path("r/checkpoint.safetensors").unlink()
    with pytest.raises(pg.UsageError, match="cannot be resumed"):
        tune(out="r", resume=True, total_steps=9)
    assert stored("r")["model.safetensors"] == before["model.safetensors"]


def test_a_model_trained_in_place_is_not_taken_for_its_own_start():
    settings = {"model": tiny_model(), "tokenizer": tiny_tokenizer(), "out": "r", "resume": True}
    tune(**settings)
    with pytest.raises(pg.UsageError, match="began from other weights"):
        tune(**settings, total_steps=5)
    assert tune(**settings | {"model": tiny_model()}, total_steps=5).resumed_from == 4


def test_each_prompt_comes_once_in_an_epoch_with_its_columns():
    calls = []

    def reward(prompts, completions, completion_ids, Answer, **others):
        calls.append(list(zip(prompts, Answer, strict=True))[::2])
        assert [len(text.split()) for text in completions] == [
            len(ids) - ids.count(0) for ids in completion_ids
        ]
        assert others["trainer_state"].global_step == len(calls) - 1
        return torch.ones(len(prompts))

    rows = [{"prompt": text, "answer": number} for number, text in enumerate(PROMPTS)]
    tune(prompts=rows, reward=reward, n_prompts=5, group_size=2, total_steps=2)
    assert (
        sorted(calls[0])
        == sorted(calls[1])
        == sorted((row["prompt"], row["answer"]) for row in rows)
    )
    assert calls[0] != calls[1]


def test_chat_templates():
    tokenizer, seen = tiny_tokenizer(5), []
    tokenizer.chat_template = (
        "{% for m in messages %}c {{ m.content }} {% endfor %}{{ 'd' if add_generation_prompt }}"
    )

    def first_tokens(prompt, **settings):
        model, inputs = tiny_model(5), []
        model.transformer.wte.register_forward_pre_hook(lambda _, ids: inputs.append(ids[0]))
        tune(
            model=model,
            tokenizer=tokenizer,
            prompts=[prompt],
            reward=lambda completions: seen.append(completions[0]) or [0] * len(completions),
            total_steps=1,
            max_new_tokens=1,
            kl_coef=0,
            **settings,
        )
        return inputs[-2][0].tolist() + inputs[-1][0].tolist()

    assert first_tokens("a b") == [3, 1, 2, 4]
    assert first_tokens("a b", chat=False) == [1, 2]
    assert first_tokens([{"role": "system", "content": "b"}, {"role": "user", "content": "a"}]) == [
        3,
        2,
        3,
        1,
        4,
    ]
    assert isinstance(seen[0], str)
    assert seen[2][0]["role"] == "assistant"


def on_one(value):
    return lambda prompts, **_: [value() if prompt == "b b a" else 0 for prompt in prompts]


@pytest.mark.parametrize(
    ("reward", "error", "message"),
    [
        (on_one(lambda: 1 / 0), ZeroDivisionError, "failed on the prompt 'b b a' .item 3"),
        (on_one(lambda: math.nan), pg.UsageError, "nan for the prompt 'b b a' .item 3"),
        (on_one(lambda: "good"), pg.UsageError, "'good' for the prompt 'b b a'"),
        (on_one(lambda: [0] * 9), pg.UsageError, "'b b a'.*one for each of the . completion_ids"),
        (lambda **_: [1, 2], pg.UsageError, "2 values for 40 completions.*the prompt '"),
        (lambda **_: None, pg.UsageError, "None for 40 completions"),
    ],
)
def test_a_bad_reward_names_its_prompt_and_the_last_update_stays(reward, error, message):
    def later(**given):
        return (reward if given["trainer_state"].global_step == 2 else count_b)(**given)

    with pytest.raises(error, match=message):
        tune(reward=later, n_prompts=5, out="r")
    assert tune(n_prompts=5, out="r", resume=True).resumed_from == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": ["a", "b " * 13]}, r"13 tokens in the prompt 'b b.*item 1.*context of 16"),
        ({"prompts": []}, "holds no prompts"),
        ({"prompts": ["a", " "]}, "item 1 is empty"),
        ({"reward": lambda completions, answer: []}, "needs answer"),
        ({"estimator": "rlo"}, "Did you mean 'rloo'"),
        ({"chat": True}, "no chat template"),
        ({"device": "abacus"}, "Cannot use the device abacus"),
        ({"model": "."}, "Cannot load . as a causal language model"),
    ],
)
def test_mistakes_are_refused_before_training(settings, message):
    with pytest.raises(pg.UsageError, match=message):
        tune(**settings, out="r")
    assert not list(Path("r").glob("*"))


def test_a_models_own_code_is_not_run_unasked():
    save_tiny("base")
    Path("base/theirs.py").write_text("raise SystemExit('it ran')")
    config = json.loads(Path("base/config.json").read_text())
    own = {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Model"}
    Path("base/config.json").write_text(json.dumps(config | {"model_type": "new", "auto_map": own}))
    with pytest.raises(pg.UsageError, match="--trust-remote-code"):
        tune()


ROWS = [("Hello, world", {"answer": "1,5"}), ('Say "é"; go', {"answer": "007"})]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", 'prompt,answer\n"Hello, world","1,5"\n"Say ""é""; go",007\n'),
        (
            "P.CSV",
            '\ufeffsep=;\r\nPrompt;Answer;\r\nHello, world;1,5;\r\n;;\r\n"Say ""é""; go";007;\r\n',
        ),
        (
            "p.csv",
            'My prompt, list\n\n,Answer , PROMPT\n0,"1,5", "Hello, world"\n1,007,"Say ""é""; go"',
        ),
        ("p.tsv", 'prompt\tanswer\rHello, world\t1,5\r"Say ""é""; go"\t007\r'),
        (
            "p.jsonl",
            '\ufeff{"Prompt": "Hello, world", "answer": "1,5"}\r\n\r\n'
            '{"answer": "007", "prompt": "Say \\"é\\"; go"}',
        ),
    ],
)
def test_tables_as_people_save_them(name, text):
    Path(name).write_bytes(text.encode())
    assert [prompt[:2] for prompt in read_prompts(name)] == ROWS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", '\ufeffHello, world  \r\n\r\nSay "é"; go'),
        ("p.csv", 'prompt\nHello, world\n"Say ""é""; go"\n'),
        ("p.jsonl", '"Hello, world"\n"Say \\"é\\"; go"\n'),
    ],
)
def test_lists_as_people_save_them(name, text):
    Path(name).write_bytes(text.encode())
    assert [prompt[:2] for prompt in read_prompts(name)] == [(text, {}) for text, _ in ROWS]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", b"\n \n", "p.txt holds no prompts"),
        ("p.csv", b"prompt\n", "p.csv holds no prompts"),
        ("p.csv", b"question\nWhy?", "a column called prompt"),
        ("p.csv", b"prompt,answer\nHello, world,1", "line 2 of p.csv: it has more cells"),
        ("p.csv", b'prompt,answer\na,1\n"open,2\nb,3', "line 3 of p.csv"),
        ("p.csv", b"prompt,answer\na,1\n,2", "line 3 of p.csv is empty"),
        ("p.jsonl", b'"a"\n{"prompt": ', "Line 2 of p.jsonl is not JSON"),
        ("p.jsonl", b'{"text": "a"}', "called prompt in line 1 of p.jsonl, which has: text"),
        ("p.txt", "é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(name, text, message):
    Path(name).write_bytes(text)
    with pytest.raises(pg.UsageError, match=message):
        read_prompts(name)


@pytest.mark.slow
def test_the_command_is_stopped_resumed_and_reported():
    save_tiny("base")
    Path("p.txt").write_text("a <b>\nb\n")
    Path("mine.py").write_text(REWARD)
    command = [sys.executable, "-m", "policygrad", "finetune", "base", "--prompts", "p.txt"]
    command += ["--reward", "mine.py:score", "--max-new-tokens", "4", "--total-steps", "60"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "an update" in line)
        process.send_signal(signal.SIGTERM)
        assert "saved in runs/base-rloo-1" in process.stderr.read()
    result = json.loads(subprocess.check_output([*command, "--resume", "--json"]))
    assert 0 < result["resumed_from"] < result["steps"] == 60
    assert {"run", "reward_start", "reward_end", "kl"} < result.keys()

    config = Path(result["run"], "settings.toml")
    with pytest.raises(pg.UsageError, match="Give reward again"):
        pg.finetune(config=config)
    pg.finetune(config=config, reward="mine.py:score", out="whole")
    assert stored("whole") == stored(result["run"])
    page = pg.report(result["run"]).read_text("utf-8")
    assert "<td>a &lt;b&gt;</td>" in page
    assert page.count("<svg") == 2


def test_format_1_still_opens():
    """This folder is never made again. A later format must migrate it."""
    shutil.copytree(ROOT / "tests" / "data" / "format-1" / "text", ".", dirs_exist_ok=True)
    run = pg.finetune(
        config="run/settings.toml", reward=count_b, prompts=PROMPTS, out="run", resume=True
    )
    assert (run.resumed_from, run.steps) == (2, 4)
    unbroken = pg.finetune(config="run/settings.toml", reward=count_b, prompts=PROMPTS)
    assert_allclose(run.metrics["gradient_norm"], unbroken.metrics["gradient_norm"], rtol=1e-3)


@pytest.mark.slow
def test_two_launched_processes_resume_as_one_would():
    Path("reward.py").write_text(REWARD)
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    settings = {"prompts": "prompts.txt", "eval_prompts": "prompts.txt", "device": "cpu"}
    settings |= {"reward": "reward.py:score", "n_prompts": 3}
    whole = tune(**settings, out="whole")
    tune(**settings, out="r", callback=lambda row: row["steps"] < 2)
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
    ]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}", "-m"]
    command = ["policygrad", "finetune", "--config=r/settings.toml", "--reward=reward.py:score"]
    output = subprocess.check_output(
        [*launch, *command, "--out=r", "--resume", "--json"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    result = json.loads(output)
    assert (result["resumed_from"], result["steps"]) == (2, 4)
    assert [result["reward_end"], result["kl"]] == pytest.approx([whole.reward_end, whole.kl], 1e-3)
    for name, column in read_log(Path("r"), "metrics.csv").items():
        assert_allclose(column, whole.metrics[name], rtol=1e-3, atol=1e-6, err_msg=name)
    assert not Path("runs").exists()


def test_an_async_reward_keeps_its_locks_and_works_inside_a_running_loop():
    turns = asyncio.Semaphore(1)

    async def count(text):
        async with turns:
            await asyncio.sleep(0)
            return text.count("b")

    async def reward(completions):
        return await asyncio.gather(*map(count, completions))

    async def notebook():
        return tune(reward=reward)

    expected = tune().metrics["kl"]
    for run in (tune(reward=reward), asyncio.run(notebook())):
        assert_allclose(run.metrics["kl"], expected)


def test_a_conversation_may_be_an_array_as_pandas_reads_it():
    messages = [{"role": "user", "content": "a"}]
    assert read_prompts([{"prompt": np.array(messages)}])[0].content == messages


def test_a_prompt_that_holds_the_chat_template_is_not_wrapped_again():
    tokenizer = tiny_tokenizer(6)
    tokenizer.chat_template = "{% for each in messages %}c {{ each.content }} d {% endfor %}e"
    prompts = read_prompts(["a b", "c a b d e", [{"role": "user", "content": "a b"}]])
    settings = SimpleNamespace(chat=None, max_new_tokens=1)
    assert encode(prompts, tokenizer, tiny_model(6), settings) == [[3, 1, 2, 4, 5]] * 3


def in_16_bits():
    model = tiny_model().bfloat16()
    model.add_adapter(peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: AutoModelForCausalLM.from_pretrained("first"),
        lambda: peft.PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained("base"), "first"
        ),
        in_16_bits,
    ],
    ids=["reopened", "peft", "bfloat16"],
)
def test_a_model_that_comes_with_adapters_trains_those(make):
    tune(lora=True, out="first", total_steps=1)
    model = make()
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    tune(model=model, tokenizer=tiny_tokenizer(), out="second")
    moved = [name for name, weight in model.named_parameters() if (weight != before[name]).any()]
    assert moved
    assert all("lora_" in name for name in moved)
    assert Path("second/adapter_model.safetensors").exists()


def test_lora_trains_a_mamba():
    config = AutoConfig.for_model("mamba", vocab_size=3, hidden_size=8, num_hidden_layers=1)
    model = AutoModelForCausalLM.from_config(config)
    tuned = tune(model=model, tokenizer=tiny_tokenizer(), lora=True, temperature=3)
    assert all(each.any() for name, each in tuned.model.named_parameters() if "lora_B" in name)


def test_a_frozen_model_is_refused():
    with pytest.raises(pg.UsageError, match="all frozen"):
        tune(model=tiny_model().requires_grad_(False), tokenizer=tiny_tokenizer())
