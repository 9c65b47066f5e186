"""Embeddings and reranking on real weights, against sentence-transformers and through real clients."""

import json
import subprocess

import numpy as np
import ollama
import openai
import pytest
import torch
from harness import ROOT, TROIKA
from huggingface_hub import snapshot_download
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer

MINI, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LICENSE = (ROOT / "LICENSE").read_text()
TEXTS = [
    "How many people live in Berlin?",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "Größe, naïveté, İstanbul; ΟΔΥΣΣΕΥΣ и Москва — 東京は日本の首都です。서울 مرحبا नमस्ते สวัสดี 🙂🙂",
    "  ﬁne\u00a0ＷＩＤＥ ½ x²\u200b\ufeff\x07 e\u0301\r\n\tdef f(x): return x**2 + $y @z ~`|` " + "a" * 101,
    "",
    LICENSE[:5000],
]


def download(name):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download(name, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*"])


def troika(*arguments):
    return json.loads(subprocess.run([TROIKA, *arguments], capture_output=True, check=True).stdout)


def cosines(found, wanted):
    return np.sum(found * wanted, 1) / np.linalg.norm(found, axis=1) / np.linalg.norm(wanted, axis=1)


@pytest.mark.parametrize("name", [MINI, "intfloat/e5-small-v2", MULTILINGUAL, "FacebookAI/xlm-roberta-base"])
def test_embeddings_match_sentence_transformers(name):
    folder = download(name)
    wanted = SentenceTransformer(folder, device="cpu").encode(TEXTS, batch_size=1)
    found = np.array(troika("embed", "--json", folder, *TEXTS)["embeddings"])
    print("lowest cosine", cosines(found, wanted).min())
    assert cosines(found, wanted).min() > 0.99999
    assert np.linalg.norm(found, axis=1) == pytest.approx(np.linalg.norm(wanted, axis=1), rel=1e-3)
    quantised = np.array(troika("embed", "--json", "--quant", "q8_0", folder, *TEXTS)["embeddings"])
    print("at q8_0", cosines(quantised, wanted).min())
    assert all(cosines(quantised, wanted) > [0.999 if text else 0.998 for text in TEXTS])


@pytest.mark.parametrize("name", [MINI, MULTILINGUAL])
def test_tokens_match(name):
    folder, text = download(name), "\n".join([*TEXTS, LICENSE, (ROOT / "README.md").read_text()])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_truncation()
    assert (
        troika("tokenize", "--json", "--no-bos", folder, text) == tokenizer.encode(text, add_special_tokens=False).ids
    )


def test_scores_match_sentence_transformers(serve):
    folder = download(RERANKER)
    model = CrossEncoder(folder, device="cpu", activation_fn=torch.nn.Identity())
    documents = [text for text in TEXTS[1:] if text]
    wanted = model.predict([(TEXTS[0], text) for text in documents], batch_size=1)
    results = serve(folder).json("/v1/rerank", {"query": TEXTS[0], "documents": documents})["results"]
    print("largest error", max(abs(result["relevance_score"] - wanted[result["index"]]) for result in results))
    assert [result["index"] for result in results] == list(np.argsort(-wanted))
    assert [result["relevance_score"] for result in results] == pytest.approx(sorted(wanted)[::-1], abs=0.01)


def test_the_official_clients(serve):
    server, texts = serve(download(MINI)), TEXTS[:3]
    wanted = np.array(troika("embed", "--json", download(MINI), *texts)["embeddings"])
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        assert np.allclose([item.embedding for item in client.embeddings.create(model="any", input=texts).data], wanted)
        with pytest.raises(openai.BadRequestError, match="context length of 256"):
            client.embeddings.create(model="any", input=LICENSE)
        with pytest.raises(openai.BadRequestError, match="another tokenizer"):
            client.embeddings.create(model="any", input=[[9906, 1917]])
    with ollama.Client(server.url, trust_env=False) as client:
        assert np.allclose(client.embed("any", texts).embeddings, wanted)
        assert np.allclose(client.embeddings("any", texts[0]).embedding, wanted[0])


class Reranker(BaseDocumentCompressor):
    """LangChain's own rerankers each call one vendor's service."""

    server: object

    def compress_documents(self, documents, query, callbacks=None):
        texts = [document.page_content for document in documents]
        reply = self.server.json("/v1/rerank", {"model": "reranker", "query": query, "documents": texts, "top_n": 1})
        return [documents[result["index"]] for result in reply["results"]]


def test_a_langchain_app_indexes_a_folder_reranks_and_answers(serve, tmp_path, real_model):
    models, notes = tmp_path / "models", tmp_path / "notes"
    models.mkdir()
    notes.mkdir()
    for name, folder in {"embedder": download(MINI), "reranker": download(RERANKER), "chat": real_model}.items():
        (models / name).symlink_to(folder)
    for name, text in {
        "boiler": "The boiler was last serviced in March by a plumber from Leeds.",
        "cat": "Our cat is named Biscuit. She sleeps in the laundry basket.",
        "cat-food": "Cats need food that is rich in protein, and fresh water each day.",
        "dog": "The neighbours' dog is named Rufus, and he barks at the postman.",
        "router": "The router is in the hall cupboard. Restart it if the network is slow.",
    }.items():
        (notes / f"{name}.txt").write_text(text)
    server = serve(f"--models-dir={models}", "-c", 256)
    address = {"base_url": f"{server.url}/v1", "api_key": "none"}

    store = InMemoryVectorStore(OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False, **address))
    store.add_documents([Document(path.read_text(), metadata={"name": path.stem}) for path in notes.iterdir()])

    def retrieve(question):
        found = store.similarity_search(question, k=3)
        assert {document.metadata["name"] for document in found} == {"cat", "cat-food", "dog"}
        (best,) = Reranker(server=server).compress_documents(found, question)
        return best.page_content

    prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer from the text above. {question}")
    chat = ChatOpenAI(model="chat", temperature=0, max_tokens=24, **address)
    app = {"context": retrieve, "question": RunnablePassthrough()} | prompt | chat | StrOutputParser()
    assert "Biscuit" in app.invoke("What is our cat named?")
    assert len(server.json("/api/ps")["models"]) == 3
