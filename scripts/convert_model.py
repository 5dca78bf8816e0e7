"""Downloads a small Llama-style model and writes it for llama.cpp: convert_model.py OUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the weights' bfloat16)
import numpy
from huggingface_hub import snapshot_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleaved(weights, head_size):
    """Transformers rotates each head's two halves together; llama.cpp rotates neighbours."""
    within_head = numpy.arange(head_size).reshape(2, -1).T.ravel()
    return weights.reshape(-1, head_size, weights.shape[1])[:, within_head].reshape(weights.shape)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(folder / "model.safetensors", "numpy") as tensors:
        for source in tensors.offset_keys():
            name = names.get_name(source, try_suffixes=[".weight"])
            weights = tensors.get_tensor(source).astype(numpy.float32)
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                head_size = config["hidden_size"] // config["num_attention_heads"]
                weights = interleaved(weights, head_size)
            if weights.ndim == 1:
                writer.add_tensor(name, weights)
            else:
                quantized = gguf.quantize(weights, QUANTIZATION)
                writer.add_tensor(name, quantized, raw_dtype=QUANTIZATION)


def convert(target):
    folder = Path(snapshot_download(MODEL, allow_patterns=FILES, cache_dir=target.parent / "hub"))
    config = json.loads((folder / "config.json").read_text())
    partial = target.with_suffix(".partial")  # an interrupted run must not look finished
    writer = gguf.GGUFWriter(partial, "llama")
    add_shape(writer, config)
    add_vocabulary(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
