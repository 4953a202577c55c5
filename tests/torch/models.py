"""Models that need no download."""

import torch
from tokenizers import Tokenizer, models
from transformers import BertConfig, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast


def small_gpt2(folder):
    """With random weights, which are also saved there."""
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=200,
        n_embd=32,
        n_layer=5,
        n_head=4,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config).eval()
    model.save_pretrained(folder)
    return model


def save_tokenizer(folder):
    """One that has a token for each character."""
    characters = models.BPE({chr(code): code for code in range(200)}, [])
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(characters), pad_token="\0").save_pretrained(
        folder
    )


def save_small_bert(kind, folder):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    kind(BertConfig(vocab_size=200, num_labels=1, initializer_range=0.3, **sizes)).save_pretrained(
        folder
    )
    save_tokenizer(folder)
    return folder
