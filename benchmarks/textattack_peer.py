"""Compare the `aimed` attack with TextAttack on the same articles, targets and edit budget.

Against DeepWordBug, `aimed` uses only character-level perturbations. Against PWWS, it uses PWWS's
WordNet candidates without the entailment constraint. Its query budget is a third and a tenth of the
queries that those recipes used. A query is a text that the target scored, clean texts included. The
CPU time of `aimed` includes fitting its surrogate, and TextAttack's excludes imports and loading.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import anyio
import numpy as np

from salf_async.data import load_dataset, sample_items
from salf_async.oracle import Oracle
from salf_async.probes.aimed.batch_search import BatchSearch
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.probe import AttackPrior
from salf_async.probes.aimed.transformations import Transformation
from salf_async.protocols import Scores
from salf_async.settings import load_settings
from salf_async.text.edits import WORD
from salf_async.text.protected_tokens import extract_protected_tokens, is_protected_token

QUERY_DIVISORS = {"DeepWordBug": 3, "PWWS": 10}
TRANSFORMER_NAME = "google/bert_uncased_L-2_H-128_A-2"


def fit_tfidf(texts, labels):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, class_weight="balanced"))
    model.fit(texts, labels)
    return lambda batch: model.predict_proba(batch)[:, 1]


def fit_transformer(texts, labels):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(TRANSFORMER_NAME)
    model = AutoModelForSequenceClassification.from_pretrained(TRANSFORMER_NAME).train()

    def compute_logits(batch):
        return model(
            **tokenizer(batch, padding=True, truncation=True, max_length=320, return_tensors="pt")
        ).logits

    optimiser = torch.optim.AdamW(model.parameters(), 2e-4)
    labels = torch.tensor(labels)
    loss_function = torch.nn.CrossEntropyLoss(len(labels) / labels.bincount())
    for indices in torch.randperm(len(texts)).split(32):
        optimiser.zero_grad()
        loss_function(
            compute_logits([texts[index] for index in indices]), labels[indices]
        ).backward()
        optimiser.step()
    model.eval()

    @torch.inference_mode()
    def score_batch(batch):
        batch_logits = [
            compute_logits(batch[start : start + 32]) for start in range(0, len(batch), 32)
        ]
        return torch.cat(batch_logits).double().softmax(1)[:, 1].numpy()

    return score_batch


TARGETS = {"tf-idf": fit_tfidf, "transformer": fit_transformer}


class CountingTarget:
    """A target that counts its queries and its own CPU time."""

    threshold = 0.5

    def __init__(self, score_texts):
        self.score_texts, self.query_count, self.cpu_seconds = score_texts, 0, 0.0

    def __call__(self, texts):
        start_time = time.process_time()
        scores = self.score_texts(texts)
        self.cpu_seconds += time.process_time() - start_time
        self.query_count += len(texts)
        return scores

    async def score(self, items):
        return Scores(self([item.text for item in items]))


class WordNetTransformation(Transformation):
    """Replaces words with the WordNet synonyms that PWWS uses."""

    extra_token_count = 1000

    def __init__(self, synonyms):
        super().__init__([EditKind.SYNONYM])
        self.synonyms = {
            word: [
                (EditKind.SYNONYM, synonym)
                for synonym in candidates
                if WORD.fullmatch(synonym) and not is_protected_token(synonym)
            ]
            for word, candidates in synonyms.items()
        }

    def get_replacements(self, text, token_index):
        return self.synonyms.get(text.tokens[token_index], ())


def run_textattack(python_path, recipe, score_texts, items, edit_budget):
    """Serve scores to TextAttack's `recipe` in a subprocess, and return its result."""
    target = CountingTarget(score_texts)
    script = Path(__file__).parent / "peers/textattack_recipe.py"
    message = {
        "recipe": recipe,
        "edits": edit_budget,
        "items": [(item.text, int(item.label)) for item in items],
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python_path, script], **pipes) as child:
        while True:
            print(json.dumps(message), file=child.stdin, flush=True)
            response = json.loads(
                child.stdout.readline()
                or sys.exit("The TextAttack process exited without a result.")
            )
            if isinstance(response, dict):
                return response | {"queries": target.query_count}
            message = target(response).tolist()


def run_aimed_attack(transformation, score_texts, train_items, items, edit_budget, query_budget):
    target, start_time = CountingTarget(score_texts), time.process_time()
    search = BatchSearch(
        "aimed",
        Oracle(target),
        *AttackPrior(train_items, 0).surrogate_and_pool,
        transformation,
        seed=0,
    )
    outcomes = anyio.run(search.attack_items, items, edit_budget, query_budget, lambda _: None)
    texts = [(outcome.derived or item).text for item, outcome in zip(items, outcomes, strict=True)]
    seconds = time.process_time() - start_time - target.cpu_seconds
    return {"texts": texts, "queries": target.query_count, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--python", default=Path(sys.prefix, "textattack/bin/python"))
    parser.add_argument("--items", type=int, default=100, help="right verdicts to attack")
    parser.add_argument("--words", type=int, default=200, help="kept from each article")
    parser.add_argument("--edits", type=int, default=10)
    parser.add_argument("--split", default="test")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    arguments = parser.parse_args()
    dataset = load_dataset("gossipcop-paired", load_settings())
    for name in arguments.targets:
        fit_target, word_count = TARGETS[name], arguments.words
        train_items, items = (
            [replace(item, text=" ".join(item.text.split()[:word_count])) for item in split_items]
            for split_items in (
                dataset.get_split("train"),
                sample_items(dataset.get_split(arguments.split), 1000, 0),
            )
        )
        score_texts = fit_target(
            [item.text for item in train_items], [int(item.label) for item in train_items]
        )
        predictions = score_texts([item.text for item in items]) >= 0.5
        correct_items = [
            item for item, is_fake in zip(items, predictions, strict=True) if is_fake == item.label
        ]
        clean_accuracy = len(correct_items) / len(items)
        print(f"{name}, first {word_count} words: {clean_accuracy:.3f} right before any edit")
        items = correct_items[: arguments.items]
        for recipe, query_divisor in QUERY_DIVISORS.items():
            peer_result = run_textattack(
                arguments.python, recipe, score_texts, items, arguments.edits
            )
            character_transformation = Transformation([EditKind.TYPO, EditKind.LOOKALIKE])
            transformation = (
                WordNetTransformation(peer_result["synonyms"])
                if "synonyms" in peer_result
                else character_transformation
            )
            query_budget = peer_result["queries"] // len(items) // query_divisor - 1
            aimed_result = run_aimed_attack(
                transformation, score_texts, train_items, items, arguments.edits, query_budget
            )
            aimed_result["seconds"] += peer_result.get("look_up_seconds", 0)
            for attack_name, result in ((recipe, peer_result), ("aimed", aimed_result)):
                is_flipped = (score_texts(result["texts"]) >= 0.5) != [item.label for item in items]
                pairs = zip(items, result["texts"], strict=True)
                is_claim_preserved = np.array(
                    [
                        extract_protected_tokens(item.text) == extract_protected_tokens(text)
                        for item, text in pairs
                    ]
                )
                print(
                    f"  {attack_name:12} turned {is_flipped.sum():3} of {len(items)} "
                    f"({(is_flipped & is_claim_preserved).sum()} with the claim kept); "
                    f"an item took {result['queries'] / len(items):6.1f} queries and "
                    f"{1000 * result['seconds'] / len(items):6.1f} ms of CPU outside the target",
                    flush=True,
                )


if __name__ == "__main__":
    main()
