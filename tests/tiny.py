"""Language models that are small enough to enumerate, and need no download."""

import itertools

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers


def tiny_tokenizer(words=3):
    """Token 0 ends a completion. The others are a, b, c and so on."""
    vocabulary = {word: number for number, word in enumerate(["<end>", *"abcdefghijk"][:words])}
    inner = Tokenizer(models.WordLevel(vocabulary, unk_token="a"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")


def tiny_model(words=3, positions=16):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=words,
        n_positions=positions,
        n_embd=8,
        n_layer=2,
        n_head=2,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
    )
    return transformers.GPT2LMHeadModel(config)


def save_tiny(folder, words=3, positions=16):
    tiny_model(words, positions).save_pretrained(folder)
    tiny_tokenizer(words).save_pretrained(folder)
    return folder


def save_tiny_judge(folder):
    """A sentiment classifier with random weights."""
    config = tiny_model(positions=128).config
    config.id2label, config.pad_token_id = {0: "NEGATIVE", 1: "POSITIVE"}, 0
    transformers.GPT2ForSequenceClassification(config).save_pretrained(folder)
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = "<end>"
    tokenizer.save_pretrained(folder)


def every_completion(length, words=3):
    def is_whole(ids):
        return 0 not in ids[:-1] and (ids[-1] == 0 or len(ids) == length)

    lists = (itertools.product(range(words), repeat=size) for size in range(1, length + 1))
    return [list(ids) for ids in itertools.chain(*lists) if is_whole(ids)]


def plain_log_probs(model, prompt, completion, temperature=1.0):
    """Of every token at each of the completion's places, from one unpadded pass with no cache."""
    logits = model(torch.tensor([prompt + completion]), use_cache=False).logits[0]
    return (logits[len(prompt) - 1 : -1] / temperature).log_softmax(-1)


def plain_log_prob(model, prompt, completion, temperature=1.0):
    table = plain_log_probs(model, prompt, completion, temperature)
    return table[range(len(completion)), completion]
