"""lm-evaluation-harness scores a small task through /v1/completions, and transformers scores the same."""

import json

import lm_eval
import pytest
import torch
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM, AutoTokenizer

# Model-labelled.
QUESTIONS = [
    {"text": "The capital of France is", "choices": ["Rome", "Paris", "a kind of cheese"], "answer": 1},
    {"text": "One, two, three,", "choices": ["four, five", "seven", "blue"], "answer": 0},
    {"text": "Water freezes into", "choices": ["steam", "sand", "ice"], "answer": 2},
    {"text": "Un café, s'il vous", "choices": ["plaît", "東京", "prie"], "answer": 0},
    {"text": "The square root of 1,369 is", "choices": ["13", "37", "100"], "answer": 1},
    {"text": "<|im_start|>user\nHello there.", "choices": ["Bye", "How are you?", "Q"], "answer": 1},
]
TOLERANCE = 0.05  # of a continuation's log-probability: troika's KV cache has 16 bits, and transformers' 32


@pytest.fixture(scope="module")
def reference(real_model):
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)

    def score(context, continuation):
        """The continuation's log-probability, and whether it is the greedy one."""
        ids, start = tokenizer(context + continuation).input_ids, len(tokenizer(context).input_ids)
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0, start - 1 : -1].log_softmax(-1)
        wanted = torch.tensor(ids[start:])
        return logprobs.gather(1, wanted[:, None]).sum().item(), bool((logprobs.argmax(-1) == wanted).all())

    return score


def test_scores_match_transformers(serve, tmp_path, real_model, reference):
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    data = {"data_files": {"test": str(tmp_path / "task.jsonl")}, "cache_dir": str(tmp_path / "data")}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "text"}
    choose = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"}
    write = {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[answer]}}",
        "generation_kwargs": {"until": [".", "\n"], "max_gen_toks": 3, "do_sample": False},
    }
    tasks = [
        common | choose | {"task": "choose", "metric_list": [{"metric": "acc"}]},
        common | write | {"task": "write", "metric_list": [{"metric": "exact_match"}]},
    ]
    server = serve(real_model, "-c", 2048)
    client = LocalCompletionsAPI(base_url=f"{server.url}/v1/completions", model=real_model, batch_size=4, max_retries=1)
    report = lm_eval.simple_evaluate(
        client, tasks=tasks, task_manager=TaskManager(include_defaults=False), bootstrap_iters=0
    )

    right, worst = 0, 0
    for sample, question in zip(report["samples"]["choose"], QUESTIONS, strict=True):
        wanted = [reference(question["text"], f" {choice}") for choice in question["choices"]]
        assert [greedy for _, greedy in sample["filtered_resps"]] == [greedy for _, greedy in wanted]
        worst = max(worst, *(abs(a[0] - b[0]) for a, b in zip(sample["filtered_resps"], wanted, strict=True)))
        right += wanted.index(max(wanted)) == question["answer"]
    print(f"accuracy {right}/{len(QUESTIONS)}; the largest difference in log-probability is {worst:.4f}")
    assert worst < TOLERANCE
    assert report["results"]["choose"]["acc,none"] == pytest.approx(right / len(QUESTIONS))
    assert [sample["filtered_resps"] for sample in report["samples"]["write"][:2]] == [[" Paris"], [" four, five"]]
