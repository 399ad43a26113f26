"""A tiny BERT with random weights, and model-written news about invented places."""

import random
import string
from pathlib import Path

import pytest

from salf_async.items import Item, Label, Split

TOWNS = ["Varnell", "Ostrava Bay", "Quillon", "Marrowgate", "Tessaly", "Dunmere"]
WORDS = {
    Label.REAL: [
        "council",
        "approves",
        "budget",
        "audit",
        "bridge",
        "repairs",
        "survey",
        "plan",
    ],
    Label.FAKE: ["miracle", "potion", "secret", "aliens", "banned", "cure", "hidden", "shocking"],
}
RELATIVE_ATTENTION = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
FILLER = ["the", "a", "in", "town", "people", "said", "today", "news", "about", "and", "of", "with"]


def save_encoder(architecture, tokenizer_directory, **config_fields):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory)
    tokenizer.save_pretrained(architecture)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "max_position_embeddings": 64}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), **sizes | config_fields
    )
    transformers.set_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(architecture)
    return str(Path(architecture).resolve())


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")

    def save_tiny_bert(seed=0):
        directory = tmp_path_factory.mktemp("bert")
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, "真", "假"]
        pieces += [f"##{letter}" for letter in string.ascii_lowercase]
        vocabulary = dict.fromkeys([*pieces, *FILLER, *WORDS[Label.REAL], *WORDS[Label.FAKE]])
        token_ids = {piece: index for index, piece in enumerate(vocabulary)}
        transformers.BertTokenizer(vocab=token_ids).save_pretrained(directory)
        config = transformers.BertConfig(
            vocab_size=len(token_ids),
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=32,
            max_position_embeddings=64,
        )
        torch.manual_seed(seed)
        transformers.BertModel(config).save_pretrained(directory)
        return str(directory)

    return save_tiny_bert


@pytest.fixture(scope="session")
def tiny_encoder_path(make_encoder):
    return make_encoder()


@pytest.fixture
def news_items():
    rng, items = random.Random(0), []
    for index, split in enumerate([Split.TRAIN] * 60 + [Split.VALID] * 20 + [Split.TEST] * 20):
        label = Label(index % 2)
        words = rng.choices(WORDS[label], k=6) + rng.choices(FILLER, k=rng.randint(1, 8))
        rng.shuffle(words)
        text = f"{' '.join(words)} in {rng.choice(TOWNS)}"
        items.append(Item(f"n{index}", text, label, split))
    return items
