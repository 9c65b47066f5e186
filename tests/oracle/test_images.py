"""Images against transformers on SmolVLM's real weights, and through the official clients."""

import base64
import io
import json
import random
import subprocess
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
import sklearn.datasets
import torch
import transformers
from harness import TROIKA
from huggingface_hub import snapshot_download
from images import VISION, WIDE, data_url, encoded
from PIL import Image

FLOWER = Path(sklearn.datasets.__file__).parent / "images/flower.jpg"  # a dahlia in front of leaves
QUESTION = "Describe this photograph in one sentence."
FIVE_TILES = ["--image-max-tokens", "320"]


@pytest.fixture(scope="module")
def smolvlm():
    return snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "model.safetensors"])


def test_smolvlm_describes_a_photograph_with_transformers_log_probabilities(smolvlm):
    command = [TROIKA, "run", smolvlm, QUESTION, "--image", FLOWER, *FIVE_TILES, "--json", "--temp", "0", "-n", "32"]
    ours = json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)
    assert "flower" in ours["text"] and "leaves" in ours["text"]

    processor = transformers.AutoProcessor.from_pretrained(smolvlm, backend="pil", size={"longest_edge": 1024})
    model = transformers.AutoModelForImageTextToText.from_pretrained(smolvlm, dtype=torch.float32)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(text=prompt, images=[Image.open(FLOWER)], return_tensors="pt")
    assert ours["prompt_tokens"] == inputs["input_ids"].shape[1]
    reply = torch.tensor([ours["tokens"]])
    with torch.no_grad():
        logits = model(torch.cat([inputs["input_ids"], reply], 1), pixel_values=inputs["pixel_values"]).logits
    theirs = logits[0, -reply.shape[1] - 1 : -1].log_softmax(1).gather(1, reply.T)[:, 0]
    difference = (theirs - torch.tensor(ours["logprobs"])).abs()
    print(ours["text"], "largest difference", difference.max().item(), "mean", difference.mean().item())
    assert difference.max() < 0.01


def blank(size):
    file = io.BytesIO()
    Image.new("1", size).save(file, "PNG")
    return file.getvalue()


def image_block(image):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(image)}}


def test_images_of_any_shape_get_the_tokens_that_transformers_gives(serve):
    generator = random.Random(1)
    sizes = [(int(2 ** generator.uniform(2, 9)), int(2 ** generator.uniform(2, 9))) for _ in range(150)]

    def gemma4(features):
        return int(features["num_soft_tokens_per_image"][0])

    def qwen(features):
        return int(features["image_grid_thw"].prod()) // 4

    def smolvlm(features):
        rows, columns = int(features["rows"][0][0]), int(features["cols"][0][0])
        return rows * columns * (16 + 2) + rows + 1 + 16

    for family, processor, count in (
        ("gemma4", transformers.Gemma4ImageProcessorPil, gemma4),
        ("qwen3vl", transformers.Qwen2VLImageProcessorPil, qwen),
        ("smolvlm", transformers.Idefics3ImageProcessorPil, smolvlm),
    ):
        prepare, server = processor.from_pretrained(VISION / family), serve(VISION / family)
        options = {"return_row_col_info": True} if family == "smolvlm" else {}
        extras = set()
        for size in sizes:
            wanted = count(prepare(Image.new("RGB", size), return_tensors="np", **options))
            messages = [{"role": "user", "content": [image_block(blank(size))]}]
            found = server.json("/v1/messages/count_tokens", {"messages": messages})["input_tokens"]
            if family != "qwen3vl" or wanted <= 40:  # for a thin strip, transformers passes its own limit
                extras.add(found - wanted)
        assert len(extras) == 1, (family, extras)


def test_the_official_clients_send_images(serve):
    server = serve(VISION / "qwen35-F16.gguf", "--alias", "sees")
    theirs = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
    url, text = data_url(WIDE), {"type": "text", "text": "WHAT"}
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}}, text]
    inputs = [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_text", "text": "WHAT"}]
    counts = {
        theirs.chat.completions.create(
            model="sees", messages=[{"role": "user", "content": parts}], max_tokens=1
        ).usage.prompt_tokens,
        theirs.responses.create(
            model="sees", input=[{"role": "user", "content": inputs}], max_output_tokens=16
        ).usage.input_tokens,
        anthropic.Anthropic(base_url=server.url, api_key="none")
        .messages.count_tokens(model="sees", messages=[{"role": "user", "content": [image_block(WIDE), text]}])
        .input_tokens,
        ollama.Client(server.url)
        .generate("sees", "WHAT", images=[base64.b64decode(encoded(WIDE))], options={"num_predict": 1})
        .prompt_eval_count,
    }
    assert len(counts) == 1 and server.metric("image_tiles_total") == 1
