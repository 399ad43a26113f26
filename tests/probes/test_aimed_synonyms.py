import pytest

import salf_async as salf
from salf_async import Item, Label
from salf_async.storage.log import iter_records

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ITEMS = [Item(f"n{n}", f"the secret cure in the {'old ' * n}town", Label.FAKE) for n in range(6)]


@pytest.fixture
def models(tiny_encoder_path, tmp_path):
    """Save a masked LM that embeds `hidden` as `secret`, and NLI models with constant outputs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder_path)
    torch.manual_seed(0)
    proposer = transformers.AutoModelForMaskedLM.from_pretrained(tiny_encoder_path).requires_grad_(
        False
    )
    secret, hidden = tokenizer.convert_tokens_to_ids(["secret", "hidden"])
    proposer.get_input_embeddings().weight[hidden] = proposer.get_input_embeddings().weight[secret]
    proposer.get_output_embeddings().bias[hidden] = 10
    models_by_name = {"proposer": proposer}
    for name, labels in {
        "yes": ["entailment", "other"],
        "no": ["other", "entailment"],
        "unfit": "ab",
    }.items():
        models_by_name[name] = transformers.AutoModelForSequenceClassification.from_pretrained(
            tiny_encoder_path, id2label=dict(enumerate(labels))
        ).requires_grad_(False)
        models_by_name[name].classifier.bias[0] = 10
    for name, model in models_by_name.items():
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    return tmp_path


def score_by_keyword(texts):
    return [0.1 + 0.8 * ("secret" in text) for text in texts]


def run_stress(models, checker, proposer="proposer"):
    table = {"english": str(models / proposer), "english_checker": str(models / checker)}
    options = {"split": "all", "set": {"probes.aimed-synonyms": table}, "quiet": True}
    return salf.stress(score_by_keyword, ITEMS, probes="aimed-synonyms", **options)


def test_synonym_flips_a_prediction_only_if_it_satisfies_the_entailment_constraint(models):
    result = run_stress(models, "yes")
    assert result.value["probes"]["aimed-synonyms"]["recall_fake"] == 0
    lines = iter_records(result.folder / "results.jsonl")
    rewrites = [row for line in lines if line["kind"] == "batch" for row in line["rewrites"]]
    edits = [edit for row in rewrites for edit in row["edits"]]
    assert [edit[:4] for edit in edits] == [["synonym", 4, 10, "secret"]] * 6
    assert "hidden" in {edit[4] for edit in edits}
    assert run_stress(models, "no").value["probes"]["aimed-synonyms"]["recall_fake"] == 1


def test_model_without_the_required_head_or_class_is_rejected(models):
    with pytest.raises(salf.InputError, match="no class called entailment"):
        run_stress(models, "unfit")
    with pytest.raises(salf.InputError, match="no trained head for MaskedLM"):
        run_stress(models, "yes", proposer="no")
