"""Fine-tunes language models, on PyTorch and transformers. It loads no JAX."""

from policygrad.errors import optional

for _module in ("torch", "transformers"):
    optional(_module, "text")
