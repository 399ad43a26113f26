import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import orjson
import pytest

from salf_async.errors import InputError
from salf_async.llm.embedded import gguf_conversion, weights
from salf_async.llm.embedded import server as embedded

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "README.md",
    "tiny-Q4_K_M.gguf",
    "tiny-IQ4_K_M.gguf",
    "mmproj-Q8_0.gguf",
    "big/tiny-q8_0-00002-of-00002.gguf",
    "big/tiny-q8_0-00001-of-00002.gguf",
]


@pytest.fixture(scope="module")
def cache_directory(pytestconfig):
    """A directory that persists between test runs, so that the model is downloaded once."""
    return pytestconfig.cache.mkdir("embedded")


def start_server(model, cache_directory):
    return embedded.EmbeddedServer(
        model,
        cache_directory=cache_directory,
        slot_count=1,
        context_tokens=512,
        print_message=print,
    )


def test_real_model_serves_schemas_and_caches_prefixes(cache_directory, capfd):
    server = start_server(MODEL, cache_directory)
    client = httpx.Client(base_url=server.url, timeout=300, trust_env=False)

    def send_prompt(text, api_key=server.api_key, **extra_fields):
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 1}
        headers = {"Authorization": f"Bearer {api_key}"}
        return client.post("/chat/completions", json=body | extra_fields, headers=headers).json()

    try:
        assert server.url.startswith("http://127.0.0.1:")
        assert send_prompt("Hello", api_key="wrong")["error"]["code"] == 401
        assert send_prompt("a b " * 600)["error"]["type"] == "exceed_context_size_error"

        schema = {"type": "object", "properties": {"city": {"type": "string"}}}
        schema |= {"required": ["city"], "additionalProperties": False}
        response_format = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema},
        }
        reply = send_prompt(
            "What is the capital of France? JSON.", max_tokens=80, response_format=response_format
        )
        assert "Paris" in orjson.loads(reply["choices"][0]["message"]["content"])["city"]

        usage = []
        for stage in (1, 2):
            for town in ("Orvale", "Brindle"):
                story = f"The mayor of {town} opened a bridge. " * (6 + stage)
                with ThreadPoolExecutor(2) as pool:
                    usage += [
                        response["usage"]
                        for response in pool.map(send_prompt, [story + "Yes?", story + "No?"])
                    ]
        cached = sum(entry["prompt_tokens_details"]["cached_tokens"] for entry in usage)
        assert cached > 0.7 * sum(entry["prompt_tokens"] for entry in usage)
    finally:
        server.close()
    with pytest.raises(httpx.TransportError):
        send_prompt("Hello")
    client.close()
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(sys.platform == "win32", reason="process groups and SIGKILL")
def test_server_survives_sigint_and_exits_with_its_parent(cache_directory):
    script = (
        "import pathlib, signal, sys\n"
        "from salf_async.llm.embedded.server import EmbeddedServer\n"
        "signal.signal(signal.SIGINT, lambda *_: print('interrupted', flush=True))\n"
        "server = EmbeddedServer(sys.argv[1], cache_directory=pathlib.Path(sys.argv[2]), "
        "slot_count=1, context_tokens=256, print_message=len)\n"
        "print(server.url, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", script, MODEL, cache_directory]
    with subprocess.Popen(command, start_new_session=True, **pipes) as parent:
        health_url = parent.stdout.readline().strip() + "/health"
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        assert httpx.get(health_url, trust_env=False).status_code == 200
        parent.kill()
    with pytest.raises(httpx.TransportError):
        for _ in range(600):
            httpx.get(health_url, trust_env=False)
            time.sleep(0.1)


def test_corrupt_model_file_is_named_in_error(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    with pytest.raises(InputError, match=r"could not start cut\.gguf"):
        start_server("cut.gguf", tmp_path)


def test_missing_libgomp_is_named_in_error(tmp_path, monkeypatch):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    (tmp_path / "xllamacpp.py").write_text("raise ImportError('libgomp.so.1: cannot open')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(embedded.SalfError, match="apt-get install libgomp1"):
        start_server("m.gguf", tmp_path)


@pytest.mark.parametrize("name", ["gpt-6-luna", "models/absent.gguf", "../a/b.gguf", "notes.txt"])
def test_invalid_model_name_is_rejected_without_contacting_hub(name, tmp_path):
    (tmp_path / "notes.txt").write_text("not a model")
    with pytest.raises(InputError, match=r"Name a \.gguf file"):
        weights.resolve_model_path(name, tmp_path, print)


def test_unreachable_hub_is_named_in_error(tmp_path):
    script = "import pathlib; "
    script += "from salf_async.llm.embedded.weights import resolve_model_path; "
    script += "resolve_model_path('a/b', pathlib.Path(), print)"
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        hub_variables = {"HF_ENDPOINT": f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"}
        process = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | hub_variables,
            capture_output=True,
            text=True,
        )
    assert "SalfError: Cannot reach Hugging Face" in process.stderr


def test_model_name_selects_all_shards_of_one_model():
    assert weights.select_gguf_shards(FILES, None, "q4_k_m", "a/b") == ["tiny-Q4_K_M.gguf"]
    assert weights.select_gguf_shards(FILES, None, "Q8_0", "a/b") == sorted(FILES[-2:])
    assert weights.select_gguf_shards(FILES, FILES[-1], None, "a/b") == sorted(FILES[-2:])
    for quantization in (None, "Q2_K"):
        with pytest.raises(InputError, match=r"Its files are: .*tiny-Q4_K_M\.gguf"):
            weights.select_gguf_shards(FILES, None, quantization, "a/b")


def test_gguf_is_downloaded_once_and_failed_download_leaves_no_file(tmp_path, monkeypatch):
    failures = [ConnectionError()]

    def download_file(repo, file, local_dir):
        path = local_dir / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"GGUF")
        if "00002-of" in file and failures:
            raise failures.pop()
        return path

    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repo: FILES)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    with pytest.raises(embedded.SalfError, match="Cannot reach"):
        weights.resolve_model_path("a/b:Q8_0", tmp_path, print)
    assert not list(tmp_path.rglob("*.gguf"))
    messages = []
    paths = {weights.resolve_model_path("a/b:Q8_0", tmp_path, messages.append) for _ in range(2)}
    assert [path.name for path in paths] == ["tiny-q8_0-00001-of-00002.gguf"]
    assert len(messages) == 1


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}, "qwen3, not Llama"),
        ({"rope_scaling": {"type": "yarn"}}, "positions"),
        ({"quantization_config": {}}, "quantised"),
        ({}, "tokenizer"),
    ],
)
def test_unsupported_model_is_rejected_before_conversion(config, reason, tmp_path):
    config = {"architectures": ["LlamaForCausalLM"], **config}
    (tmp_path / "config.json").write_bytes(orjson.dumps(config))
    (tmp_path / "tokenizer.json").write_text('{"pre_tokenizer": {"type": "Metaspace"}}')
    with pytest.raises(InputError, match=f"{reason}.*GGUF build"):
        gguf_conversion.read_model_metadata(tmp_path, "a/b")
