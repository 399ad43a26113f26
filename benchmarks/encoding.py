"""Compare encoding throughput with a float32 transformers pipeline on the same tokens.

"unsigned" is the int8 variant for processors without VNNI, which is forced here. With
OMP_NUM_THREADS=1 the rates are for one core, and are computed from CPU time.
"""

import time
from unittest import mock

import numpy as np
import torch
import transformers

from salf_async.data import load_dataset, sample_items
from salf_async.detectors.robust.detector import ROBUST_ENCODERS
from salf_async.neural import int8_graph
from salf_async.neural.hardware import get_fast_dtype
from salf_async.neural.model import EncoderModel
from salf_async.settings import load_settings

TEXT_COUNT, MAX_TOKENS, BATCH_SIZE = 32, 192, 8
LAST_LAYER = (1.0,)
read_clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter


def measure_encoding(encode_texts, token_ids):
    encode_texts(token_ids[:1])  # loading is not timed
    start_time = read_clock()
    vectors = encode_texts(token_ids)
    return len(token_ids) / (read_clock() - start_time), vectors


def create_baseline_encoder(name, tokenizer):
    network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)

    @torch.inference_mode()
    def encode_texts(token_ids):
        rows = []
        for start in range(0, len(token_ids), BATCH_SIZE):
            inputs = tokenizer.pad(
                {"input_ids": token_ids[start : start + BATCH_SIZE]}, return_tensors="pt"
            )
            mask = inputs["attention_mask"][..., None]
            rows.append((network(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(rows).numpy()

    return encode_texts


def create_salf_encoder(model, depths):
    def encode_texts(token_ids):
        outputs = {}
        for batch in model.split_into_batches(dict(enumerate(map(np.array, token_ids)))):
            outputs |= zip(
                batch, model.compute_outputs(list(batch.values()), depths, ["mean"]), strict=True
            )
        return np.array(
            [np.frombuffer(outputs[index], np.float16) for index in range(len(token_ids))], float
        )

    return encode_texts


def compare_encoders(dataset_name, encoder):
    model = EncoderModel.load(encoder.name, True)
    posts = [
        item.text
        for item in sample_items(load_dataset(dataset_name, load_settings()).items, TEXT_COUNT, 0)
    ]
    token_ids = model.tokenizer(posts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    token_ids.sort(key=len)  # minimises the baseline's padding
    baseline_rate, baseline_vectors = measure_encoding(
        create_baseline_encoder(encoder.name, model.tokenizer), token_ids
    )
    print(f"{encoder.name} on {dataset_name}: plain float32, {baseline_rate:.1f} a second")
    measurements = {
        f"int8=false ({get_fast_dtype()})": measure_encoding(
            create_salf_encoder(EncoderModel.load(encoder.name, False), LAST_LAYER), token_ids
        ),
        "int8": measure_encoding(create_salf_encoder(model, LAST_LAYER), token_ids),
        "int8, robust's layers": measure_encoding(
            create_salf_encoder(model, encoder.depths), token_ids
        ),
    }
    with mock.patch.object(int8_graph, "_has_signed_weight_overflow", lambda: True):
        unsigned_model = type(model)(encoder.name)
        measurements["unsigned"] = measure_encoding(
            create_salf_encoder(unsigned_model, LAST_LAYER), token_ids
        )
        measurements["unsigned, robust's layers"] = measure_encoding(
            create_salf_encoder(unsigned_model, encoder.depths), token_ids
        )
    for name, (rate, vectors) in measurements.items():
        line = f"  {name}: {rate:.1f} a second, {rate / baseline_rate:.1f}x"
        if vectors.shape == baseline_vectors.shape:
            norm_products = np.linalg.norm(vectors, axis=1) * np.linalg.norm(
                baseline_vectors, axis=1
            )
            mean_cosine = ((vectors * baseline_vectors).sum(1) / norm_products).mean()
            line += f", cosine to float32 {mean_cosine:.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    compare_encoders("weibo21", ROBUST_ENCODERS["zh"])
    compare_encoders("gossipcop-paired", ROBUST_ENCODERS["en"])
