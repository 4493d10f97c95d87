"""A language model's sampler, scorer and gradient, against enumeration and plain passes."""

import copy
import dataclasses
import itertools
import math

import numpy as np
import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from tiny import every_completion, plain_log_prob, plain_log_probs, tiny_model, tiny_tokenizer

import policygrad as pg
from policygrad.config.finetune import ESTIMATORS, plan_finetuning
from policygrad.estimators import Credit, Estimator
from policygrad.lm import policy as policies
from policygrad.lm.contexts import Cached, Recurrent, Whole
from policygrad.lm.learner import Learner
from policygrad.lm.prompts import read_prompts
from policygrad.lm.rollouts import RolloutGenerator
from policygrad.measuring import language

PROMPT = [1, 2]


def per_token(completion_ids, **_):
    """Each token's reward depends on the whole prefix."""
    return [
        [1 + (sum(ids[: t + 1]) * 3 + t) % 4 for t in range(len(ids))] for ids in completion_ids
    ]


def generator_for(model=None, prompts=("a b",), words=3, **settings):
    model = tiny_model(words).double() if model is None else model
    settings = {"prompts": prompts, "reward": per_token, "max_new_tokens": 3} | settings
    return RolloutGenerator(
        plan_finetuning(model, settings), read_prompts(prompts), tiny_tokenizer(words)
    )


def draws_for(model, completions, temperature=1.0):
    """Uniform numbers that must make the sampler say these."""
    draws = np.zeros((max(map(len, completions)), len(completions)))
    for column, ids in enumerate(completions):
        probs = plain_log_probs(model, PROMPT, ids, temperature).exp().detach().numpy()
        draws[: len(ids), column] = (probs.cumsum(1) - probs / 2)[range(len(ids)), ids]
    return draws


def flat(tensors):
    return torch.cat([tensor.ravel() for tensor in tensors]).detach().numpy()


def fixed(logits):
    """A model with these logits, whatever it reads."""
    model = tiny_model(len(logits))
    model.lm_head = torch.nn.Linear(8, len(logits))
    model.lm_head.weight.data[:], model.lm_head.bias.data[:] = 0, torch.tensor(logits)
    return model


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_training_steps_mean_is_the_exact_gradient(name):
    kl_coef, temperature, every = 0.7, 0.8, every_completion(2)
    groups = np.array(list(itertools.product(range(len(every)), repeat=3)))

    def weighted(batch):
        """Makes the mean over all groups an expectation."""
        return ESTIMATORS[name](batch) * next(chances) * len(groups)

    generator = generator_for(
        estimator=Estimator(Credit(weighted)),
        group_size=3,
        kl_coef=kl_coef,
        temperature=temperature,
    )
    generator.keep_reference()
    model = generator.policy.model
    start, weights = copy.deepcopy(model), list(model.parameters())
    for weight in weights:
        weight.data += 0.2 * torch.randn_like(weight)

    logs, start_logs = (
        torch.stack([plain_log_prob(each, PROMPT, ids, temperature).sum() for ids in every])
        for each in (model, start)
    )
    returns = torch.tensor([sum(paid) for paid in per_token(every)])
    assert logs.exp().sum().item() == pytest.approx(1)
    objective = logs.exp() @ (returns - kl_coef * (logs - start_logs.detach()))
    exact = flat(torch.autograd.grad(objective, weights))

    chances = iter(logs.exp().detach().numpy()[groups].prod(axis=1))
    draws = draws_for(model, every, temperature)[:, groups.ravel()]
    rollout = generator.play([0] * groups.size, draws)
    assert rollout.completions.tokens == [every[number] for number in groups.ravel()]
    Learner(generator, 1).differentiate(rollout)
    mean = -flat(weight.grad for weight in weights)
    if name == "grpo":  # and not just by a factor
        assert mean @ exact / np.linalg.norm(mean) / np.linalg.norm(exact) < 0.999
        assert ESTIMATORS[name].unbiased == "never"
    else:
        assert_allclose(mean, exact, atol=1e-10)


def test_temperature_reaches_sampler_policy_and_reference_alike():
    generator = generator_for(fixed([0, math.log(3)]), ["a"], 2, temperature=0.5)
    generator.keep_reference()
    rollout = generator.play([0, 0], np.array([[0.099, 0.101]]))
    assert rollout.completions.tokens == [[0], [1]]
    for log_probs in (
        rollout.completions.log_probs,
        generator.policy.log_probs(rollout.completions),
    ):
        assert log_probs[0, 1] == pytest.approx(-0.10536, abs=1e-5)
    assert_allclose(rollout.log_ratios, 0, atol=1e-6)
    assert_allclose(rollout.completions.score_norms, [[2 * 0.9**2, 2 * 0.1**2]], atol=1e-6)
    assert_allclose(rollout.completions.entropies, 0.32508, atol=1e-5)


def test_sampling_ignores_a_saved_top_k_and_stops_at_every_end_token():
    model = fixed([0.0] * 10)
    model.generation_config.update(do_sample=True, top_k=2, eos_token_id=[2, 9])
    policy = generator_for(model, words=10).policy
    first = policy.sample([PROMPT] * 10, (np.arange(10)[None] + 0.5) / 10)
    assert first.tokens == [[token] for token in range(10)]

    said = np.array([[7, 8, 0, 0, 0], [0, 0, 0, 0, 0], [5, 9, 0, 0, 0], [5, 5, 5, 5, 5]])
    found = policy.sample([PROMPT] * 4, (said.T + 0.5) / 10)
    assert found.tokens == [[7, 8, 0], [0], [5, 9], [5] * 5]
    assert found.valid.T.tolist() == [[1, 1, 1, 0, 0], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [1] * 5]


SHAPE = {"vocab_size": 3, "hidden_size": 16, "num_hidden_layers": 2, "eos_token_id": 0}
ATTENTION = SHAPE | {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 8}
FAMILIES = {
    "gpt2": (Cached, SHAPE | {"n_head": 2, "bos_token_id": 0}),
    "llama": (Cached, ATTENTION),
    "gemma2": (
        Cached,
        ATTENTION | {"head_dim": 8, "sliding_window": 3, "final_logit_softcapping": 1.0},
    ),
    "bloom": (Cached, SHAPE | {"n_head": 2}),
    "mamba": (Recurrent, SHAPE | {"state_size": 4}),
    "jamba": (
        Cached,
        ATTENTION | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    ),
    "qwen3_5_text": (
        Cached,
        ATTENTION
        | {"head_dim": 8, "layer_types": ["linear_attention", "full_attention"]}
        | {f"linear_{part}_head_dim": 4 for part in ("key", "value")}
        | {f"linear_num_{part}_heads": 2 for part in ("key", "value")},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompts_neighbours_do_not_matter_and_dropout_is_off(family, monkeypatch):
    monkeypatch.setattr(policies, "_TOKENS_WORTH_A_PASS", 3)
    context, shape = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **shape, initializer_range=0.3)
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    generator = generator_for(model)
    policy, rng = generator.policy, np.random.default_rng(0)
    assert policy.sampling_context is context
    assert policy.scoring_context is (Whole if "mba" in family or "qwen" in family else Cached)
    prompts = [[1, 2]] * 3 + [[2, 1, 1, 2, 2, 1]] * 3 + [[2]] * 2
    found = policy.sample(prompts, rng.random((6, 8)) ** 0.3)
    assert len(set(found.lengths)) > 1 or family == "mamba"

    weights, total = rng.normal(size=found.valid.shape), 0
    for column, (prompt, ids) in enumerate(zip(prompts, found.tokens, strict=True)):
        alone = plain_log_prob(model, prompt, ids)
        total -= alone @ alone.new_tensor(weights[: len(ids), column])
        for log_probs in (found.log_probs, policy.log_probs(found)):
            assert_allclose(log_probs[: len(ids), column], alone.detach(), atol=1e-5)
    exact = flat(torch.autograd.grad(total, list(model.parameters())))
    for tokens in (1, 9, 512):
        model.zero_grad()
        generator.policy = dataclasses.replace(policy, micro_batch_tokens=tokens)
        generator.differentiate(found, weights)
        assert_allclose(
            flat(each.grad for each in model.parameters()), exact, atol=1e-4 * abs(exact).max()
        )


def test_every_token_is_divided_by_the_number_of_completions():
    model, said = fixed([0.0, 0.0, 0.0]), [[0], [1, 2, 1]]
    generator = generator_for(
        model, reward=lambda completions: [1, 1], estimator="total-return", group_size=2
    )
    Learner(generator, 1).differentiate(generator.play([0, 0], draws_for(model, said)))
    assert_allclose(-model.lm_head.bias.grad, (np.array([1, 2, 1]) - 4 / 3) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("rewards", "advantages"),
    [
        ([1, 0, None, 1], [0.5, -1, 0, 0.5]),
        ([0, 0, 1, 0], [-1 / 3, -1 / 3, 1, -1 / 3]),
        ([5, 5, 5, 5], [0, 0, 0, 0]),
        ([None, 9, None, None], [0, 0, 0, 0]),
    ],
)
def test_leave_one_out_advantages_reach_every_token_whatever_the_lengths(rewards, advantages):
    generator = generator_for(reward=lambda **_: rewards)
    said = [[0], [1, 0], [1, 2, 1], [2, 2, 0]]
    rollout = generator.play([0] * 4, draws_for(generator.policy.model, said))
    weights = rollout.weights(ESTIMATORS["rloo"], [np.arange(4)], 0.0)
    assert_allclose(weights, rollout.completions.valid * np.array(advantages)[None])


def test_a_group_of_one_is_refused():
    with pytest.raises(pg.UsageError, match="Set group_size to 2 or more"):
        generator_for(group_size=1)


@pytest.mark.parametrize("coordinates", [10**6, 499], ids=["whole", "folded"])
def test_measured_variances_hold_the_enumerated_ones(coordinates, monkeypatch):
    monkeypatch.setattr(language, "MOST_COORDINATES", coordinates)
    monkeypatch.setattr(language, "FOLDING_BLUR", math.sqrt(2 / 499))
    model, every = tiny_model().eval(), every_completion(2)
    weights, logs = list(model.parameters()), [plain_log_prob(model, PROMPT, ids) for ids in every]
    chances = np.array([each.sum().exp().item() for each in logs])
    paid = [torch.tensor(each, dtype=torch.float32) for each in per_token(every)]
    estimates = {
        name: np.array(
            [
                flat(torch.autograd.grad(each @ credit(own), weights, retain_graph=True))
                for each, own in zip(logs, paid, strict=True)
            ]
        )
        for name, credit in {
            "total-return": lambda own: own.sum().expand(len(own)),
            "reward-to-go": lambda own: own.flip(0).cumsum(0).flip(0),
        }.items()
    }
    measured = pg.measure(
        model,
        tokenizer=tiny_tokenizer(),
        prompts=["a b"],
        reward=per_token,
        max_new_tokens=2,
        group_size=4,
        episodes=8,
        batches=25,
    )

    def holds(figure, truth):
        """Within about four standard errors."""
        return abs(truth - figure.value) <= 2 * max(
            figure.high - figure.value, figure.value - figure.low
        )

    assert measured.folded == (coordinates == 499)
    assert holds(measured.expected_return, chances @ [each.sum().item() for each in paid])
    for name, table in estimates.items():
        mean = chances @ table
        assert holds(measured.gradient_sq, mean @ mean)
        assert measured[name].verdict != "biased"
        for size in (2, 4):
            figure = measured.group_sizes[size][name].variance
            assert holds(figure, chances @ ((table - mean) ** 2).sum(axis=1) / 8)
            assert figure.high < 3 * figure.low
    assert measured.recommendation.estimator in ("rloo", "optimal-baseline")
    assert measured.to_dict()["estimators"]["rloo"]["method"] == "sampled"
    if measured.folded:
        measured.report("m.html")
        assert "groups of 2" in str(measured)


def test_a_model_with_a_vision_tower_or_added_adapters_keeps_its_cache():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=ATTENTION | {"head_dim": 8}, vision_config=vision, mm_tokens_per_image=4
    )
    adapted = tiny_model()
    adapted.add_adapter(peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    for model in (transformers.Gemma3ForConditionalGeneration(config), adapted):
        policy = generator_for(model).policy
        assert policy.sampling_context is policy.scoring_context is Cached


def test_a_cache_that_fails_is_announced(monkeypatch, caplog):
    monkeypatch.delattr(Cached, "select")
    assert generator_for().policy.sampling_context is Whole
    assert "square of max_new_tokens" in caplog.text


def test_models_whose_probabilities_would_be_wrong_are_refused():
    prompted = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(pg.UsageError, match="learned prompt"):
        generator_for(peft.get_peft_model(tiny_model(), prompted))

    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    config = transformers.Phi3Config(
        **ATTENTION,
        pad_token_id=0,
        bos_token_id=0,
        initializer_range=0.3,
        max_position_embeddings=32,
        original_max_position_embeddings=8,
        rope_parameters=rope,
    )
    model = transformers.Phi3ForCausalLM(config)
    with pytest.raises(pg.UsageError, match="past 8 tokens"):
        generator_for(model, ["a", "a b " * 4])
    for prompts in ([[1], [1, 2] * 3], [[1, 2] * 5, [2, 1] * 6]):  # wholly on one side of it
        texts = tiny_tokenizer().batch_decode(prompts)
        found = generator_for(model, texts).policy.sample(prompts, np.full((3, 2), 0.99))
        for column, (prompt, ids) in enumerate(zip(prompts, found.tokens, strict=True)):
            alone = [plain_log_prob(model, prompt + ids[:t], ids[t : t + 1]).item() for t in (0, 1)]
            assert_allclose(found.log_probs[:2, column], alone, atol=1e-4)


def test_bfloat16_does_not_round_the_logits():
    logits = [100.0, 100.2, 99.9]
    policy = generator_for(fixed(logits), precision="bfloat16").policy
    found = policy.sample([PROMPT], np.array([[0.5]]))
    for log_probs in (found.log_probs, policy.log_probs(found)):
        assert_allclose(log_probs, torch.tensor(logits).log_softmax(0)[1], atol=1e-4)
