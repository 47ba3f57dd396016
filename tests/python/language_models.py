"""Small random language models, and one whose logits are given."""

import tokenizers
import torch
import transformers

import pumice

SIZES = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3, "eos_token_id": None}
ATTENTION = {"intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "llama": ATTENTION,
    "gpt2": {"num_attention_heads": 4, "bos_token_id": None},
    "qwen3": ATTENTION,
    "gemma3_text": {**ATTENTION, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3_moe": {**ATTENTION, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "mamba": {"state_size": 4},
}
TEMPLATE = (
    "{% for message in messages %}{% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "{{ bos_token }}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant: {% endif %}"
)


def random_model(family, **changes):
    torch.manual_seed(0)
    sizes = SIZES | FAMILIES[family] | {"tie_word_embeddings": False} | changes
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **sizes)).eval()


def byte_tokenizer():
    """A token for each byte, so that most characters take several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", chat_template=TEMPLATE)


def greedy(model, prompt, count, **options):
    tokens = torch.tensor([prompt])
    how = {"attention_mask": torch.ones_like(tokens), "max_new_tokens": count, "do_sample": False, **options}
    return model.generate(tokens, **how)[0, len(prompt) :].tolist()


class Table(torch.nn.Module):
    def __init__(self, logits):
        super().__init__()
        self.register_buffer("logits", logits)

    def forward(self, tokens, positions):
        return self.logits[positions % len(self.logits)] + tokens * 0


def with_logits(logits, device, settings="context_length=100000", **attachments):
    """Position p has the row p % len(logits)."""
    example = torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, dtype=torch.long)
    model = pumice.compile(Table(logits), example, device="reference")
    model.save("table.pumice", attachments={"generation.txt": settings, **attachments})
    return pumice.LanguageModel.load("table.pumice", device=device)
